"""placeholder"""


class Kernel: ...


def outline_kernels(function, facts, careful):
    return function, []
