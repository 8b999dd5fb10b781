#include "go_asm.h"
#include "textflag.h"

GLOBL ·jumpAddress(SB), NOPTR|RODATA, $8
DATA ·jumpAddress(SB)/8, $jump<>(SB)
GLOBL ·inContextAddress(SB), NOPTR|RODATA, $8
DATA ·inContextAddress(SB)/8, $inContext<>(SB)

// DI points to a jumpArgs. The function returns straight to the caller, so the stack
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

// DI points to a contextArgs, which is not touched once its fn has been called. BX, which C
// preserves, holds that pointer and then fn's result. The three words of stack align it for C.
// They are a context that the driver writes, the function that pops ours or 0, and the caller's BX.
TEXT inContext<>(SB), NOSPLIT|NOFRAME, $0
	ADJSP $24
	MOVQ  $0, 8(SP)
	MOVQ  BX, 16(SP)
	MOVQ  DI, BX

	MOVQ  SP, DI
	MOVQ  contextArgs_get(BX), AX
	MOVQ  AX, contextArgs_failed(BX)
	CALL  AX
	TESTL AX, AX
	JNE   done
	MOVQ  contextArgs_context(BX), DI
	CMPQ  DI, 0(SP)
	JEQ   current

	MOVQ  contextArgs_push(BX), AX
	MOVQ  AX, contextArgs_failed(BX)
	CALL  AX
	TESTL AX, AX
	JNE   done
	MOVQ  contextArgs_pop(BX), AX
	MOVQ  AX, 8(SP)

current:
	MOVQ  $0, contextArgs_failed(BX)
	MOVQ  BX, DI
	CALL  jump<>(SB)
	MOVQ  8(SP), CX
	TESTQ CX, CX
	JEQ   done

	MOVQ AX, BX
	MOVQ SP, DI
	CALL CX
	MOVQ BX, AX

done:
	MOVQ  16(SP), BX
	ADJSP $-24
	RET
