//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// The sums of this many bytes of tables fit in 16 bits.
#define STRETCH 16384

// The CPU's own prefetcher stops at the end of each page. This nearly doubles the rate from memory.
#define AHEAD 16384

// Shifted by these, the bit of each of a mask's first eight rows becomes the sign.
DATA toSign<>+0(SB)/8, $0x0000001e0000001f
DATA toSign<>+8(SB)/8, $0x0000001c0000001d
DATA toSign<>+16(SB)/8, $0x0000001a0000001b
DATA toSign<>+24(SB)/8, $0x0000001800000019
GLOBL toSign<>(SB), RODATA|NOPTR, $32

// LOOKUP leaves in low the sum of a line's two entries for each row.
#define LOOKUP(at, low, high) \
	VMOVDQU        at(SI)(AX*1), low;       \
	VPSRLW         $4, low, high;           \
	VPAND          Y14, low, low;           \
	VPAND          Y14, high, high;         \
	VBROADCASTI128 at(DI)(AX*1), Y10;       \
	VBROADCASTI128 (at+16)(DI)(AX*1), Y11;  \
	VPSHUFB        low, Y10, low;           \
	VPSHUFB        high, Y11, high;         \
	VPADDB         high, low, low

// ADD2 adds two lines to Y4, as pairs of bytes, and the high byte of each pair to Y5.
#define ADD2(at) \
	PREFETCHT1 (at+AHEAD)(SI)(AX*1); \
	LOOKUP(at, Y6, Y7);              \
	LOOKUP((at+32), Y8, Y9);         \
	VPADDB     Y8, Y6, Y6;           \
	VPADDW     Y6, Y4, Y4;           \
	VPSRLW     $8, Y6, Y6;           \
	VPADDW     Y6, Y5, Y5

// WIDEN adds the low halves of from's lanes to one register, and the high halves to another.
#define WIDEN(from, lows, highs) \
	VPSRLD $16, from, Y6;    \
	VPSLLD $16, from, from;  \
	VPSRLD $16, from, from;  \
	VPADDD from, lows, lows; \
	VPADDD Y6, highs, highs

// FINISH turns eight sums into upper bounds, and moves on to the mask's next eight bits.
#define FINISH(sums, at) \
	VCVTDQ2PS sums, sums;                  \
	VMULPS    Y4, sums, sums;              \
	VADDPS    Y5, sums, sums;              \
	VMULPS    (128+at)(SI)(CX*1), sums, sums; \
	VMULPS    at(SI)(CX*1), Y6, Y10;       \
	VADDPS    Y10, sums, sums;             \
	VMULPS    (256+at)(SI)(CX*1), Y7, Y10; \
	VADDPS    Y10, sums, sums;             \
	VADDPS    Y8, sums, sums;              \
	VPSLLVD   Y12, Y9, Y10;                \
	VBLENDVPS Y10, sums, Y13, sums;        \
	VPSRLD    $8, Y9, Y9;                  \
	VMOVUPS   sums, at(R10)

// func scanAVX2(blocks, tables []byte, w *weights, masks []uint32, upperBounds, highest []float32)
//
// Mirrors scanGo. A line of codes and its two tables both take 32 bytes, so AX indexes both.
TEXT ·scanAVX2(SB), NOSPLIT, $0-128
	MOVQ      blocks_base+0(FP), SI
	MOVQ      tables_base+24(FP), DI
	MOVQ      tables_len+32(FP), CX
	MOVQ      w+48(FP), BX
	MOVQ      masks_base+56(FP), R8
	MOVQ      masks_len+64(FP), R9
	MOVQ      upperBounds_base+80(FP), R10
	MOVQ      highest_base+104(FP), R11
	VMOVDQU   toSign<>(SB), Y12
	VPCMPEQD  Y13, Y13, Y13
	VPSRLW    $12, Y13, Y14
	VPACKUSWB Y14, Y14, Y14             // 15 in each byte
	VPSLLD    $23, Y13, Y13             // -Inf
	JMP       more

block:
	VMOVSS X13, (R11)
	CMPL   (R8), $0
	JEQ    next
	VPXOR  Y0, Y0, Y0
	VPXOR  Y1, Y1, Y1
	VPXOR  Y2, Y2, Y2
	VPXOR  Y3, Y3, Y3
	XORQ   AX, AX

stretch:
	LEAQ    STRETCH(AX), DX
	CMPQ    DX, CX
	CMOVQGT CX, DX
	VPXOR   Y4, Y4, Y4
	VPXOR   Y5, Y5, Y5

lines:
	ADD2(0)
	ADD2(64)
	ADDQ $128, AX
	CMPQ AX, DX
	JLT  lines

	// What the high bytes added to Y4 is taken out, which leaves the sums of the low ones.
	VPSLLW $8, Y5, Y6
	VPSUBW Y6, Y4, Y4
	WIDEN(Y4, Y0, Y2)
	WIDEN(Y5, Y1, Y3)
	CMPQ   AX, CX
	JLT    stretch

	VBROADCASTSS weights_step(BX), Y4
	VBROADCASTSS weights_base(BX), Y5
	VBROADCASTSS weights_along(BX), Y6
	VBROADCASTSS weights_across(BX), Y7
	VBROADCASTSS weights_rounding(BX), Y8
	VPBROADCASTD (R8), Y9
	FINISH(Y0, 0)
	FINISH(Y1, 32)
	FINISH(Y2, 64)
	FINISH(Y3, 96)
	VMAXPS       Y1, Y0, Y0
	VMAXPS       Y3, Y2, Y2
	VMAXPS       Y2, Y0, Y0
	VEXTRACTF128 $1, Y0, X1
	VMAXPS       X1, X0, X0
	VMOVHLPS     X0, X0, X1
	VMAXPS       X1, X0, X0
	VMOVSHDUP    X0, X1
	VMAXSS       X1, X0, X0
	VMOVSS       X0, (R11)

next:
	LEAQ const_factorBytes(SI)(CX*1), SI
	ADDQ $4, R8
	ADDQ $128, R10
	ADDQ $4, R11

more:
	DECQ R9
	JGE  block
	VZEROUPPER
	RET
