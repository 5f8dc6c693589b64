//go:build !purego

#include "textflag.h"

// func dotBlocksAVX2(a, b []float32) float32
//
// Mirrors dotBlocksGo. FMA is left out because it rounds differently.
TEXT ·dotBlocksAVX2(SB), NOSPLIT, $0-52
	MOVQ   a_base+0(FP), SI
	MOVQ   a_len+8(FP), CX
	MOVQ   b_base+24(FP), DI
	VXORPS Y0, Y0, Y0
	VXORPS Y1, Y1, Y1
	VXORPS Y2, Y2, Y2
	VXORPS Y3, Y3, Y3
	SHRQ   $5, CX
	JZ     fold

block:
	VMOVUPS (SI), Y4
	VMOVUPS 32(SI), Y5
	VMOVUPS 64(SI), Y6
	VMOVUPS 96(SI), Y7
	VMULPS  (DI), Y4, Y4
	VMULPS  32(DI), Y5, Y5
	VMULPS  64(DI), Y6, Y6
	VMULPS  96(DI), Y7, Y7
	VADDPS  Y4, Y0, Y0
	VADDPS  Y5, Y1, Y1
	VADDPS  Y6, Y2, Y2
	VADDPS  Y7, Y3, Y3
	ADDQ    $128, SI
	ADDQ    $128, DI
	DECQ    CX
	JNZ     block

fold:
	// Add the upper half of the sums to the lower: 32, 16, 8, 4, 2, 1.
	VADDPS       Y2, Y0, Y0
	VADDPS       Y3, Y1, Y1
	VADDPS       Y1, Y0, Y0
	VEXTRACTF128 $1, Y0, X1
	VADDPS       X1, X0, X0
	VMOVHLPS     X0, X0, X1
	VADDPS       X1, X0, X0
	VMOVSHDUP    X0, X1
	VADDSS       X1, X0, X0
	VZEROUPPER
	MOVSS        X0, ret+48(FP)
	RET

// func scaleAVX2(to, from []float32, factor float64)
//
// Mirrors scaleGo, for lengths that are a multiple of four.
TEXT ·scaleAVX2(SB), NOSPLIT, $0-56
	MOVQ         to_base+0(FP), DI
	MOVQ         from_base+24(FP), SI
	MOVQ         from_len+32(FP), CX
	VBROADCASTSD factor+48(FP), Y0
	JMP          more

four:
	VCVTPS2PD  (SI)(CX*4), Y1
	VMULPD     Y0, Y1, Y1
	VCVTPD2PSY Y1, X1
	VMOVUPS    X1, (DI)(CX*4)

more:
	SUBQ $4, CX
	JGE  four
	VZEROUPPER
	RET

// func prefetch(v []float32)
TEXT ·prefetch(SB), NOSPLIT, $0-24
	MOVQ v_base+0(FP), SI
	MOVQ v_len+8(FP), CX

line:
	PREFETCHT1 (SI)
	ADDQ       $64, SI
	SUBQ       $16, CX
	JG         line
	RET
