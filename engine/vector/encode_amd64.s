//go:build !purego

#include "textflag.h"

// LOAD takes eight shuffled coordinates, with their signs flipped.
#define LOAD(at, into) \
	VMOVDQU    at(BX), Y8;           \
	VPCMPEQD   Y9, Y9, Y9;           \
	VPXOR      into, into, into;     \
	VGATHERDPS Y9, (SI)(Y8*4), into; \
	VMULPS     at(DX), into, into

// BUTTERFLY turns a and b into a+b and a-b.
#define BUTTERFLY(a, b) \
	VSUBPS  b, a, Y8; \
	VADDPS  b, a, a;  \
	VMOVAPS Y8, b

// MERGE does the same within x, whose partners are in Y8. seconds marks the second of each pair.
#define MERGE(x, seconds) \
	VSUBPS   x, Y8, Y9; \
	VADDPS   Y8, x, x;  \
	VBLENDPS seconds, Y9, x, x

#define STORE(x, at) \
	VPERMILPS  $0xB1, x, Y8; \
	MERGE(x, $0xAA);         \
	VPERMILPS  $0x4E, x, Y8; \
	MERGE(x, $0xCC);         \
	VPERM2F128 $1, x, x, Y8; \
	MERGE(x, $0xF0);         \
	VMOVUPS    x, at(DI)

// func mixAVX2(to, from []float32, sources []uint32, factors []float32)
//
// Mirrors mixGo.
TEXT ·mixAVX2(SB), NOSPLIT, $0-96
	MOVQ to_base+0(FP), DI
	MOVQ from_base+24(FP), SI
	MOVQ sources_base+48(FP), BX
	MOVQ sources_len+56(FP), CX
	MOVQ factors_base+72(FP), DX

run:
	LOAD(0, Y0)
	LOAD(32, Y1)
	LOAD(64, Y2)
	LOAD(96, Y3)
	LOAD(128, Y4)
	LOAD(160, Y5)
	LOAD(192, Y6)
	LOAD(224, Y7)
	BUTTERFLY(Y0, Y1)
	BUTTERFLY(Y2, Y3)
	BUTTERFLY(Y4, Y5)
	BUTTERFLY(Y6, Y7)
	BUTTERFLY(Y0, Y2)
	BUTTERFLY(Y1, Y3)
	BUTTERFLY(Y4, Y6)
	BUTTERFLY(Y5, Y7)
	BUTTERFLY(Y0, Y4)
	BUTTERFLY(Y1, Y5)
	BUTTERFLY(Y2, Y6)
	BUTTERFLY(Y3, Y7)
	STORE(Y0, 0)
	STORE(Y1, 32)
	STORE(Y2, 64)
	STORE(Y3, 96)
	STORE(Y4, 128)
	STORE(Y5, 160)
	STORE(Y6, 192)
	STORE(Y7, 224)
	ADDQ $256, DI
	ADDQ $256, BX
	ADDQ $256, DX
	SUBQ $64, CX
	JNZ  run
	VZEROUPPER
	RET

// func splitAVX2(rest, signs, axis []float32, along float32, lines []byte)
//
// Mirrors splitGo.
TEXT ·splitAVX2(SB), NOSPLIT, $0-104
	MOVQ         rest_base+0(FP), SI
	MOVQ         rest_len+8(FP), CX
	MOVQ         signs_base+24(FP), DI
	MOVQ         axis_base+48(FP), BX
	VBROADCASTSS along+72(FP), Y0
	MOVQ         lines_base+80(FP), DX
	VPCMPEQD     Y1, Y1, Y1
	VPSLLD       $25, Y1, Y2
	VPSRLD       $2, Y2, Y2            // 1.0
	VPSLLD       $31, Y1, Y1           // the sign bit

line:
	VMULPS    (BX), Y0, Y3
	VMOVUPS   (SI), Y4
	VSUBPS    Y3, Y4, Y4
	VMOVUPS   Y4, (SI)
	VMOVMSKPS Y4, AX
	MOVB      AX, (DX)
	VANDPS    Y1, Y4, Y4
	VORPS     Y2, Y4, Y4
	VMOVUPS   Y4, (DI)
	ADDQ      $32, SI
	ADDQ      $32, DI
	ADDQ      $32, BX
	ADDQ      $32, DX
	SUBQ      $8, CX
	JNZ       line
	VZEROUPPER
	RET
