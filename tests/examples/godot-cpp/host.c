/* Loads the library argv[1] as the engine would: it calls the entry point argv[2], and goes up and down the levels. */
#include <stdio.h>
#include <string.h>

#include "gdextension_interface.h"

#ifdef _WIN32
#include <windows.h>
#define FIND(path, name) GetProcAddress(LoadLibraryA(path), name)
#else
#include <dlfcn.h>
#define FIND(path, name) dlsym(dlopen(path, RTLD_NOW), name)
#endif

typedef GDExtensionBool Entry(GDExtensionInterfaceGetProcAddress, GDExtensionClassLibraryPtr,
                              GDExtensionInitialization *);

static void warn(const char *text, const char *function, const char *file, int32_t line, GDExtensionBool notify) {
  puts(text);
}

static GDExtensionInterfaceFunctionPtr find(const char *name) {
  return strcmp(name, "print_warning") ? NULL : (GDExtensionInterfaceFunctionPtr)warn;
}

int main(int argc, char **argv) {
  Entry *entry = (Entry *)FIND(argv[1], argv[2]);
  GDExtensionInitialization extension;
  if (!entry || !entry(find, NULL, &extension)) return 1;
  int level = 0;
  while (level < GDEXTENSION_MAX_INITIALIZATION_LEVEL) extension.initialize(extension.userdata, level++);
  while (level > 0) extension.deinitialize(extension.userdata, --level);
  return 0;
}
