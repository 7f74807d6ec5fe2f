"""Random stencil pipelines, time loops, sweeps and contractions, as source text. Each is `program(a, b, steps)`."""

import random

FILTERS = [
    "x = x[:-2] + x[1:-1] * 2 + x[2:]",
    "x = x[:, :-2] - x[:, 1:-1] * 3 + x[:, 2:]",
    "x = x[1:, 1:] * x[:-1, :-1] - x[1:, :-1]",
    "x = x[3:] - x[:-3] * x[1:-2]",
    "x = sum((k + 1) * x[k : len(x) - 4 + k] for k in range(5))",
    "p = np.pad(x, 1, mode='edge'); x = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] - p[1:-1, :-2]",
    "p = np.pad(x, 2, mode='reflect'); x = p[4:, 2:-2] - p[:-4, 1:-3] + p[3:-1, :-4]",
    "p = np.pad(x, (1, 2)); x = p[3:, :-3] + p[:-3, 3:] * x",
    "p = np.pad(x, 3, mode='edge'); x = sum(p[k : k + len(x), k : k + x.shape[1]] for k in range(7))",
    "x = x + np.roll(x, 1, 1) - np.roll(x, -2, 0)",
    "x = x[:-1:2] + x[1::2]",
    "x = x[:, :-2:2] + x[:, 1:-1:2] * x[:, 2::2]",
    "x = x[::3, ::3] + 1",
    "x = np.repeat(x, 2, 0); x = x[1:] + x[:-1]",
    "p = np.empty((2 * len(x), 2 * x.shape[1]), x.dtype); p[::2, ::2] = x; p[1::2, ::2] = -x; "
    "p[:, 1::2] = p[:, ::2] * 2; x = p",
    "x = x.copy(); x[1:-1, 1:-1] += x[2:, 2:] * x[:-2, :-2]",
    "x = x.copy(); x[:, 0] = 1; x[1:, 1:] *= 2",
    "x = np.where(x[1:] > x[:-1], x[1:], -x[:-1])",
    "x = x[1:] + kept[: len(x) - 1, :1]",
    "x = x[::-1] + x",
    "x = x[1:, 1:] + x[:-1, :-1]; x = x - x.max(axis=1, keepdims=True)",
    "p = x * x + 1; q = p[1:] * p[:-1]; x = q[1:, 2:] + q[:-1, :-2] - p[2:, 1:-1] * x[:-2, :-2]",
    "for _ in range(2): x = x[1:, :-1] + x[:-1, 1:]",
]
ENDINGS = ["return x", "return x, x + 1", "return x[1:] - x[:-1], x", "return x.ravel()[1:] - x.ravel()[:-1] * 2"]
STEPS = [
    "u[1:-1, 1:-1] += u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:] - u[1:-1, :-2]",
    "v[1:-1, 1:-1] = u[2:, 2:] - u[:-2, :-2] + v[1:-1, 1:-1]; u, v = v, u",
    "v[2:-2] = u[4:] - u[:-4] + u[1:-3]; u, v = v, u",
    "w[1:, 1:] = u[:-1, 1:] - v[1:, :-1]; u, v, w = w, u, v",
    "v[:-1] += u[1:] - u[:-1]",
    "u[:, 1:] -= v[:, 1:] - v[:, :-1]",
    "u[1:] -= v[1:] + v[:-1] + t",
    "u[0] = u[1]; u[-1] = 0",
    "u[:, 0] = u[:, 1]; v[:, -1] = v[:, -2]",
    "u[1, 1] += t",
    "u[0] = u[-2]",
    "d = u[1:] - u[:-1]; u[1:-1] += d[1:] - d[:-1] * b[1:-1]",
    "u = u + np.roll(u, 1, 0) - np.roll(u, 1, 1)",
]
LINES = [
    "u[1:-1] += u[2:] - u[:-2]",
    "v[1:-1] = u[2:] - u[:-2] + v[1:-1]; u, v = v, u",
    "v[:-1] += u[1:] - u[:-1]",
    "u[0] = u[1]",
]
SWEEPS = [
    "for i in range(1, len(u)): u[i] += u[i - 1] * b[i]",
    "for i in range(len(u) - 2, -1, -1): v[i] -= v[i + 1] * u[i]",
    "for i in range(1, len(u)): w[i] = w[i - 1] + a[i] * b[i, 0]; u[i] -= w[i]",
    "for i in range(1, len(u)): u[i, 1:] += u[i - 1, :-1]",
    "w[0] = a[0] + b[0]",
    "for j in range(1, u.shape[1]): v[:, j] += v[:, j - 1]",
]
PRODUCTS = [
    "a @ b.T",
    "a.T @ b",
    "np.maximum(a[:, :7] @ b[:7] + b[0], 0)",
    "a.T[::2] @ b[:, 1::3] - a.T[::2, :1]",
    "np.einsum('ik,jk->ji', a, b)",
    "((a[:, None, :9] - b[None, :, :9]) ** 2).sum(axis=2, dtype=a.dtype)",
    "(a[:, None] + b[None]).min(axis=2)",
    "np.einsum('nij,njk->nik', windows(a, (6, 5))[:9, 0], windows(b, (5, 7))[:9, 1])",
    "np.einsum('yxij,ijf->yxf', windows(a, (3, 6)), windows(b, (3, 6))[0].transpose(1, 2, 0))",
    "np.einsum('fij,yxij->fyx', windows(b, (5, 6))[0, :11], windows(a, (5, 6)))",
    "np.maximum(a @ b.T, 0) @ b",
    "((s := a @ b.T) - s.max(axis=1, keepdims=True)) @ b + s[:, :1]",
    "a[:, :5] @ b[:5] + a[:, 1:7] @ b[1:7]",
]
KINDS = ["pipeline", "pipeline", "pipeline", "steps", "steps", "line", "sweeps", "product"]


def source_of(seed):
    generator, kind = random.Random(seed), KINDS[seed % len(KINDS)]
    state = "u, v, w = a.copy(), b.copy(), a + b" if generator.random() < 0.7 else "u, v, w = a, b.copy(), a + b"
    if kind == "pipeline":
        lines = ["x = kept = a * 2 - b", *generator.choices(FILTERS, k=generator.randint(1, 4))]
        lines.append(generator.choice(ENDINGS))
    elif kind == "steps":
        steps = generator.choices(STEPS, k=generator.randint(1, 3))
        lines = [state, "for t in range(steps):", *(f"    {each}" for each in steps), "return u, v"]
    elif kind == "line":
        steps = generator.choices(LINES, k=generator.randint(1, 2))
        lines = ["u, v = a.flatten(), b.flatten()", "for t in range(steps):", *(f"    {x}" for x in steps), "return u"]
    elif kind == "sweeps":
        lines = [state, *generator.choices(SWEEPS, k=generator.randint(1, 3)), "return u, v"]
    else:
        lines = [f"return {PRODUCTS[seed // len(KINDS) % len(PRODUCTS)]}"]
    return source_from(lines)


def source_from(lines):
    head = "import numpy as np\nwindows = np.lib.stride_tricks.sliding_window_view\ndef program(a, b, steps):\n"
    return head + "".join(f"    {line}\n" for line in lines)
