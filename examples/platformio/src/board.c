/* What a framework would supply: start-up code, and a `puts`. This one needs a debugger, or QEMU, to print for it. */
#include <stdint.h>
#include <stdio.h>

extern uint32_t stack_top[], data_start[], data_end[], data_image[], bss_end[]; /* from board.ld */

int main(void);

enum { WRITE_TEXT = 0x04, EXIT = 0x18, FAILURE = 0x20023, SUCCESS = 0x20026 }; /* of Arm's semihosting */

static void ask_debugger(uint32_t request, uintptr_t argument) {
  __asm__ volatile("mov r0, %0\n mov r1, %1\n bkpt 0xAB" : : "r"(request), "r"(argument) : "r0", "r1", "memory");
}

int puts(const char *text) {
  ask_debugger(WRITE_TEXT, (uintptr_t)text);
  ask_debugger(WRITE_TEXT, (uintptr_t)"\n");
  return 0;
}

void reset(void) {
  const uint32_t *source = data_image;
  for (uint32_t *word = data_start; word < bss_end; word++) *word = word < data_end ? *source++ : 0;
  for (int status = main();;) ask_debugger(EXIT, status ? FAILURE : SUCCESS);
}

__attribute__((section(".vectors"), used)) static void *const vectors[] = {stack_top, (void *)reset};
