import signal
import time

got = []
signal.signal(signal.SIGUSR1, lambda *_: got.append(None))
print(flush=True)
while not got:
    time.sleep(0.01)
time.sleep(1)
print(len(got))
