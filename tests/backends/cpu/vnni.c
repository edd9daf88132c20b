// Emulates AVX-VNNI's vpdpbusd and vpdpwssd on a CPU with AVX2, where they raise SIGILL.

#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

enum { XMM = 160, FEATURES = 512, UPPER_HALVES = 576, HAS_XMM = 2, HAS_UPPER = 4 };
enum { VEX = 0xC4, MAP_0F38 = 2, BYTES = 0x50, WORDS = 0x52 };

typedef union {
  uint8_t u8[32];
  int8_t i8[32];
  int16_t i16[16];
  uint32_t sums[8];
} Vector;

static const int GENERAL[16] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                REG_R12, REG_R13, REG_R14, REG_R15};
static struct sigaction earlier;
long emulated;

static Vector load(const uint8_t *state, int number) {
  Vector value;
  memcpy(value.u8, state + XMM + 16 * number, 16);
  memcpy(value.u8 + 16, state + UPPER_HALVES + 16 * number, 16);
  return value;
}

// The memory operand of the ModRM byte at `*code`, which moves past it.
static const void *address(const uint8_t **code, const greg_t *registers, int x, int b) {
  int modrm = *(*code)++, mode = modrm >> 6, base = modrm & 7;
  int is_relative = mode == 0 && base == 5;
  int64_t at = 0;
  if (base == 4) {
    int sib = *(*code)++, index = (sib >> 3 & 7) | x;
    at = index == 4 ? 0 : registers[GENERAL[index]] << (sib >> 6);
    base = sib & 7;
  }
  int has_base = mode != 0 || base != 5;
  at += has_base ? registers[GENERAL[base | b]] : 0;
  if (mode == 1) at += (int8_t)*(*code)++;
  if (mode == 2 || !has_base) {
    int32_t displacement;
    memcpy(&displacement, *code, 4);
    *code += 4;
    at += displacement;
  }
  return (const void *)(at + (is_relative ? (int64_t)*code : 0));
}

static void trap(int signal, siginfo_t *info, void *context) {
  mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
  const uint8_t *code = (const uint8_t *)machine->gregs[REG_RIP];
  uint8_t *state = (uint8_t *)machine->fpregs;
  int opcode = code[3];
  if (code[0] != VEX || (code[1] & 31) != MAP_0F38 || (code[2] & 0x83) != 1 ||
      (opcode != BYTES && opcode != WORDS)) {
    sigaction(SIGILL, &earlier, NULL);  // It faults again, and is then not ours.
    return;
  }
  // Registers that are all zeros may not have been saved.
  if (!(state[FEATURES] & HAS_XMM)) memset(state + XMM, 0, 256);
  if (!(state[FEATURES] & HAS_UPPER)) memset(state + UPPER_HALVES, 0, 256);
  state[FEATURES] |= HAS_XMM | HAS_UPPER;
  int r = ~code[1] >> 4 & 8, x = ~code[1] >> 3 & 8, b = ~code[1] >> 2 & 8;
  int lanes = code[2] & 4 ? 8 : 4, target = (code[4] >> 3 & 7) | r;
  Vector sums = load(state, target), one = load(state, ~code[2] >> 3 & 15), other;
  code += 4;
  if (*code >> 6 == 3) other = load(state, (*code++ & 7) | b);
  else memcpy(&other, address(&code, machine->gregs, x, b), 4 * lanes);
  for (int i = 0; i < 4 * lanes && opcode == BYTES; i++) sums.sums[i / 4] += one.u8[i] * other.i8[i];
  for (int i = 0; i < 2 * lanes && opcode == WORDS; i++) sums.sums[i / 2] += one.i16[i] * other.i16[i];
  memset(sums.sums + lanes, 0, 4 * (8 - lanes));
  memcpy(state + XMM + 16 * target, sums.u8, 16);
  memcpy(state + UPPER_HALVES + 16 * target, sums.u8 + 16, 16);
  machine->gregs[REG_RIP] = (greg_t)code;
  emulated++;
}

void start(void) {
  sigaction(SIGILL, &(struct sigaction){.sa_sigaction = trap, .sa_flags = SA_SIGINFO}, &earlier);
}

void stop(void) { sigaction(SIGILL, &earlier, NULL); }
