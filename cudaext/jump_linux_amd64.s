#include "textflag.h"

GLOBL ·jumpAddress(SB), NOPTR|RODATA, $8
DATA ·jumpAddress(SB)/8, $jump<>(SB)

// DI points to a jumpArgs. The function returns straight to the runtime, so the stack
// stays as that aligned it, and the jumpArgs may move once they are loaded.
TEXT jump<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ 0(DI), R11
	MOVQ 16(DI), SI
	MOVQ 24(DI), DX
	MOVQ 32(DI), CX
	MOVQ 40(DI), R8
	MOVQ 48(DI), R9
	MOVQ 8(DI), DI
	JMP  R11
