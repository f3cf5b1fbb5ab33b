from support import engines, tensorrt

tensorrt.load()


def build():
    return engines.Split(), (engines.TOKENS,)
