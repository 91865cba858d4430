// int clock_gettime(clockid_t clock /* edi */, struct timespec *time /* rsi */)
//
// These bytes are copied into another process, so they refer to nothing but themselves and the
// settings that follow them there. See wrapper.rs.

.pushsection .rodata.kwokfast_wrapper, "a"
.globl kwokfast_wrapper
.hidden kwokfast_wrapper
.balign 16
kwokfast_wrapper:
    endbr64
    push rdi
    push rsi
    push rax                            // only to align the stack
    call [rip + .Loriginal]
    pop rcx
    pop rsi
    pop rdi
    test eax, eax
    jnz .Ldone                          // the call has failed
    cmp edi, 7
    ja .Ldone                           // the clock of a process or a device, or an alarm

    // Choose the dial, in r8. A bit stands for each clock's id.
    lea r8, [rip + .Ldate]
    mov ecx, 0b00100001                 // REALTIME and its coarse form
    bt ecx, edi
    jc .Lscale
    lea r8, [rip + .Ltimers]
    mov ecx, 0b11010010                 // MONOTONIC, its raw and coarse forms, and BOOTTIME
    bt ecx, edi
    jnc .Ldone                          // CPU time

.Lscale:                                // rax = (nanoseconds >> shift) + offset
    imul rax, [rsi], 1000000000
    add rax, [rsi + 8]
    mov rcx, [r8]
    shr rax, cl
    add rax, [r8 + 8]

    cmp qword ptr [rip + .Lis_proving], 0
    je .Lstore
    mov rdx, rax
    mov r10d, 0x6b77                    // PROOF_MARK
    mov eax, 39                         // getpid, which ignores its arguments
    syscall
    mov rax, rdx

.Lstore:                                // as seconds and nanoseconds
    xor edx, edx
    mov ecx, 1000000000
    div rcx
    mov [rsi], rax
    mov [rsi + 8], rdx
    xor eax, eax
.Ldone:
    ret

.org kwokfast_wrapper + 192             // CODE_BYTES
.Loriginal:   .quad 0
.Lis_proving: .quad 0
.Ldate:       .quad 0, 0                // a shift and an offset
.Ltimers:     .quad 0, 0
.popsection
