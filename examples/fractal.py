"""Draw a Julia set from plain loops, and ask hotloop what it made of them."""

import numpy as np

import hotloop


@hotloop.jit
def julia(c, rows, columns, limit=200):
    counts = np.zeros((rows, columns), int)
    for row in range(rows):
        for column in range(columns):
            z = complex(3.2 * column / columns - 1.6, 2 * row / rows - 1)
            while z.real * z.real + z.imag * z.imag < 4 and counts[row, column] < limit:
                z = z * z + c
                counts[row, column] += 1
    return counts


if __name__ == "__main__":
    for line in julia(-0.8 + 0.156j, 24, 78):
        print("".join(" .:-=+*#%@"[min(n // 8, 9)] for n in line))
    print(julia.explain(-0.8 + 0.156j, 24, 78))
