calls = []


def function(x, **options):
    calls.append(x)
    return x() if callable(x) else x


class Base:
    def method(self):
        return 1

    static = staticmethod(function)


class Derived(Base):
    pass
