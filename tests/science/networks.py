import numpy as np
from scipy.special import erf, logsumexp

from science import program


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def softmax(x, axis=-1):
    e = np.exp(x - np.max(x, axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def normal(rng, *shape):
    return rng.standard_normal(shape) / np.sqrt(shape[0])


@program(lambda rng, s: (normal(rng, 40 * s, 6), rng.integers(0, 3, 40 * s), [6, 16 * s, 8, 3]))
def train_perceptron(X, y, sizes, epochs=5, lr=0.1):
    rng = np.random.default_rng(0)
    params = {}
    for i in range(1, len(sizes)):
        params[f"W{i}"] = rng.normal(0, np.sqrt(2 / sizes[i - 1]), (sizes[i - 1], sizes[i]))
        params[f"b{i}"] = np.zeros(sizes[i])
    depth, losses = len(sizes) - 1, []
    for _ in range(epochs):
        activations = [X]
        for i in range(1, depth + 1):
            z = activations[-1] @ params[f"W{i}"] + params[f"b{i}"]
            activations.append(z if i == depth else np.maximum(z, 0))
        logp = activations[-1] - logsumexp(activations[-1], axis=1, keepdims=True)
        losses.append(float(-logp[np.arange(len(y)), y].mean()))
        delta = (np.exp(logp) - np.eye(sizes[-1])[y]) / len(y)
        for i in range(depth, 0, -1):
            dW, db = activations[i - 1].T @ delta, delta.sum(axis=0)
            delta = (delta @ params[f"W{i}"].T) * (activations[i - 1] > 0)
            params[f"W{i}"] -= lr * dW
            params[f"b{i}"] -= lr * db
    return params, losses


@program(lambda rng, s: (normal(rng, 12 * s, 4, 5), normal(rng, 5 + 8 * s, 32 * s), normal(rng, 32 * s)))
def lstm_layer(inputs, W, b):
    _, batch, _ = inputs.shape
    hidden = W.shape[1] // 4
    h = c = np.zeros((batch, hidden))
    outputs = []
    for x in inputs:
        i, f, o, g = np.split(np.concatenate([x, h], axis=1) @ W + b, 4, axis=1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        outputs.append(h)
    return np.stack(outputs), (h, c)


@program(
    lambda rng, s: (
        normal(rng, 10 * s, 16 * s).astype("f4"),
        {
            name: normal(rng, 16 * s, 16 * s * width).astype("f4")
            for name, width in {"qkv": 3, "out": 1, "up": 2}.items()
        },
        4,
    )
)
def transformer_block(x, weights, n_heads):
    def norm(v, eps=1e-5):
        return (v - v.mean(-1, keepdims=True)) / np.sqrt(v.var(-1, keepdims=True) + eps)

    T, D = x.shape
    q, k, v = (m.reshape(T, n_heads, -1).transpose(1, 0, 2) for m in np.split(norm(x) @ weights["qkv"], 3, axis=-1))
    mask = np.triu(np.ones((T, T), dtype=bool), k=1)
    scores = np.einsum("htd,hsd->hts", q, k) / (D // n_heads) ** 0.5
    scores[:, mask] = -1e9
    x = x + (softmax(scores) @ v).swapaxes(0, 1).reshape(T, D) @ weights["out"]
    h = norm(x) @ weights["up"]
    return x + (0.5 * h * (1 + erf(h / 2**0.5))) @ weights["up"].T


@program(lambda rng, s: (normal(rng, 2, 3, 8 * s, 8 * s), normal(rng, 4 * s, 3, 3, 3), normal(rng, 4 * s)))
def convolve_and_pool(x, w, b, stride=1, pad=1):
    N, _, H, W = x.shape
    F, _, HH, WW = w.shape
    H_out, W_out = 1 + (H + 2 * pad - HH) // stride, 1 + (W + 2 * pad - WW) // stride
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], "constant")
    out = np.zeros((N, F, H_out, W_out))
    for n, f, i, j in np.ndindex(*out.shape):
        out[n, f, i, j] = np.sum(padded[n, :, i * stride : i * stride + HH, j * stride : j * stride + WW] * w[f]) + b[f]
    return out.clip(min=0).reshape(N, F, H_out // 2, 2, W_out // 2, 2).max(axis=(3, 5))
