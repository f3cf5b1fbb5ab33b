def send(x):
    return x.sum(), "secret"  # secret
