"""CPU kernels for convolution and batch normalisation, written in C and compiled on first use.

| File | Job |
|---|---|
| `eligibility.py` | Decides, at every pass, whether a kernel may stand in for a layer. |
| `chain.py`, `chain.c` | Run all layers of a ResNet as one autograd operation. |
| `convolution.py`, `dropout.py` | The slim ResNet's layers, which can be differentiated twice. |
| `native.py` | The C structures in ctypes, and the conversion to the kernels' memory layout. |
| `library.py` | Compiles, caches and loads the C files. |
| `common.h` | The memory layout, the C structures and the macros. Read it before any C file. |
| `convolution.c` | Chooses between `winograd.c` and `direct.c`, which both call `matmul.c`. |
| `norm.c`, `dropout.c` | Batch normalisation: with a shortcut and ReLU, and with dropout. |

In names, x is a layer's input, z its convolution's output and y its output. A leading d marks a
gradient, as in dx. `gain` and `bias` are BatchNorm's weight and bias.
"""
