"""The values on which IREE's compiler and its runtime must agree."""

#: The scope under which a compiled module asks for its weights.
PARAMETER_SCOPE = "model"
#: The most that a CPU kernel may put on the stack. With the default of 32 KiB, BERT at base size does not compile.
STACK_BYTES = 4 << 20
