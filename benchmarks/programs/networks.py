"""Small neural networks."""

import math

import numpy as np

from . import program


def autoencoder_inputs(rng, samples, width, hidden, batch):
    weights = rng.normal(0, width**-0.5, (width, hidden)), rng.normal(0, hidden**-0.5, (hidden, width))
    return rng.standard_normal((samples, width)), *weights, batch


def adam(weights, gradient, mean, square, step):
    mean[:] = 0.9 * mean + 0.1 * gradient
    square[:] = 0.999 * square + 0.001 * gradient**2
    weights -= 1e-3 * (mean / (1 - 0.9**step)) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)


@program(autoencoder_inputs, check=(12, 5, 3, 4), race=(4096, 64, 24, 32))
def train_autoencoder(data, encoder, decoder, batch):
    """One epoch of Adam. Returns the loss of each batch."""
    encoder_mean, encoder_square = np.zeros_like(encoder), np.zeros_like(encoder)
    decoder_mean, decoder_square = np.zeros_like(decoder), np.zeros_like(decoder)
    losses = np.empty(len(data) // batch)
    for step in range(len(losses)):
        x = data[step * batch : (step + 1) * batch]
        code = np.tanh(x @ encoder)
        error = code @ decoder - x
        losses[step] = np.mean(error**2)
        back = (error @ decoder.T) * (1 - code**2)
        adam(decoder, code.T @ error / batch, decoder_mean, decoder_square, step + 1)
        adam(encoder, x.T @ back / batch, encoder_mean, encoder_square, step + 1)
    return losses


def reservoir_inputs(rng, length, neurons):
    signal = np.sin(0.2 * np.arange(length + 1)) + 0.1 * rng.standard_normal(length + 1)
    return signal, rng.uniform(-1, 1, neurons), rng.normal(0, 0.9 * neurons**-0.5, (neurons, neurons)), 0.3


@program(reservoir_inputs, check=(20, 5), race=(2000, 100))
def echo_state_forecast(signal, input_weights, recurrent, leak):
    """Drive a random reservoir, and fit a ridge readout that predicts the next sample."""
    length, neurons = len(signal) - 1, len(input_weights)
    states = np.empty((length, neurons))
    state = np.zeros(neurons)
    for t in range(length):
        state = (1 - leak) * state + leak * np.tanh(recurrent @ state + input_weights * signal[t])
        states[t] = state
    readout = np.linalg.solve(states.T @ states + 0.1 * np.eye(neurons), states.T @ signal[1:])
    prediction = states @ readout
    return prediction, np.sqrt(np.mean((prediction - signal[1:]) ** 2))


def map_inputs(rng, samples, side, features):
    return rng.random((samples, features)), rng.random((side, side, features))


@program(map_inputs, check=(10, 3, 4), race=(400, 16, 16))
def self_organizing_map(samples, weights):
    """Kohonen's rule: pull the nearest node and its neighbours towards each sample."""
    rows, columns, features = weights.shape
    error = 0.0
    for t in range(len(samples)):
        nearest, best_row, best_column = np.inf, 0, 0
        for i in range(rows):
            for j in range(columns):
                distance = 0.0
                for k in range(features):
                    distance += (samples[t, k] - weights[i, j, k]) ** 2
                if distance < nearest:
                    nearest, best_row, best_column = distance, i, j
        error += math.sqrt(nearest)
        decay = math.exp(-2 * t / len(samples))
        radius = rows / 2 * decay
        for i in range(rows):
            for j in range(columns):
                pull = 0.5 * decay * math.exp(-((i - best_row) ** 2 + (j - best_column) ** 2) / (2 * radius**2))
                for k in range(features):
                    weights[i, j, k] += pull * (samples[t, k] - weights[i, j, k])
    return error / len(samples)
