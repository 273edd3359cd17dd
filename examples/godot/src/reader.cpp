// Reads a digit when the scene starts, and says so in Godot's log. It uses only the engine's C interface.
// A class of godot-cpp would hold a netbake::digits as a member in the same way.
#include <gdextension_interface.h>

#include "digits.netbake.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

namespace {

struct Reader {
  netbake::digits model;

  // The likeliest digit, or -1.
  int read(const float (&image)[DIGITS_INPUT_IMAGE_SIZE]) {
    float scores[DIGITS_OUTPUT_SCORES_SIZE];
    if (model.run({image}, {scores}) != NETBAKE_OK) return -1;
    int best = 0;
    for (int digit = 1; digit < DIGITS_OUTPUT_SCORES_SIZE; digit++)
      if (scores[digit] > scores[best]) best = digit;
    return best;
  }
};

Reader *reader;
GDExtensionInterfacePrintWarning print;

void initialize(void *, GDExtensionInitializationLevel level) {
  if (level != GDEXTENSION_INITIALIZATION_SCENE) return;
  reader = new Reader;

  float stroke[DIGITS_INPUT_IMAGE_SIZE] = {};
  for (int row = 0; row < 8; row++) stroke[row * 8 + 3] = stroke[row * 8 + 4] = 1;
  char line[] = "it is a ?";
  if (int digit = reader->read(stroke); digit >= 0) line[sizeof line - 2] = static_cast<char>('0' + digit);
  print(line, __func__, __FILE__, __LINE__, false);
}

void deinitialize(void *, GDExtensionInitializationLevel level) {
  if (level == GDEXTENSION_INITIALIZATION_SCENE) delete reader;
}

}  // namespace

extern "C" EXPORTED GDExtensionBool reader_init(GDExtensionInterfaceGetProcAddress find, GDExtensionClassLibraryPtr,
                                                GDExtensionInitialization *initialization) {
  print = reinterpret_cast<GDExtensionInterfacePrintWarning>(find("print_warning"));
  *initialization = {GDEXTENSION_INITIALIZATION_SCENE, nullptr, initialize, deinitialize};
  return print != nullptr;
}
