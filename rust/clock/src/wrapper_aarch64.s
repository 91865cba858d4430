// int clock_gettime(clockid_t clock /* w0 */, struct timespec *time /* x1 */)
//
// These bytes are copied into another process, so they refer to nothing but themselves and the
// settings that follow them there. See wrapper.rs.

.pushsection .rodata.kwokfast_wrapper, "a"
.globl kwokfast_wrapper
.hidden kwokfast_wrapper
.balign 16
kwokfast_wrapper:
    hint #34                            // bti c, as the vDSO's pages may be guarded
    stp x29, x30, [sp, #-32]!
    mov x29, sp
    stp x0, x1, [sp, #16]
    ldr x9, .Loriginal
    blr x9
    ldp x10, x1, [sp, #16]              // the clock's id is now in w10
    ldp x29, x30, [sp], #32
    cbnz w0, .Ldone                     // the call has failed
    cmp w10, #7
    b.hi .Ldone                         // the clock of a process or a device, or an alarm

    // Choose the dial, in x11. A bit stands for each clock's id.
    adr x11, .Ldate
    mov w9, #0b00100001                 // REALTIME and its coarse form
    lsr w9, w9, w10
    tbnz w9, #0, .Lscale
    adr x11, .Ltimers
    mov w9, #0b11010010                 // MONOTONIC, its raw and coarse forms, and BOOTTIME
    lsr w9, w9, w10
    tbz w9, #0, .Ldone                  // CPU time

.Lscale:                                // x2 = (nanoseconds >> shift) + offset
    mov w12, #0xca00
    movk w12, #0x3b9a, lsl #16          // x12 = 1,000,000,000
    ldp x2, x9, [x1]
    madd x2, x2, x12, x9
    ldp x13, x14, [x11]
    lsr x2, x2, x13
    add x2, x2, x14

    ldr x9, .Lis_proving
    cbz x9, .Lstore
    mov w0, w10
    mov x3, #0x6b77                     // PROOF_MARK
    mov x8, #172                        // getpid, which ignores its arguments
    svc #0

.Lstore:                                // as seconds and nanoseconds
    udiv x9, x2, x12
    msub x2, x9, x12, x2
    stp x9, x2, [x1]
    mov w0, #0
.Ldone:
    ret

.org kwokfast_wrapper + 192             // CODE_BYTES
.Loriginal:   .quad 0
.Lis_proving: .quad 0
.Ldate:       .quad 0, 0                // a shift and an offset
.Ltimers:     .quad 0, 0
.popsection
