"""The text of the source lines that costs name."""

import linecache


def text_of(line):
    file, _, number = line.rpartition(":")
    return linecache.getline(file, int(number)).strip()


def texts_of(row):
    return [text_of(line) for kernel in row.kernels for line in kernel.lines]
