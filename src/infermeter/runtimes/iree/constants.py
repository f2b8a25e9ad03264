"""What the compiler and the runtime must agree on."""

#: The scope under which a compiled module asks for its weights.
SCOPE = "model"
#: What a CPU kernel may put on the stack. With the default of 32 KiB, BERT at base size does not compile.
STACK_BYTES = 4 << 20
