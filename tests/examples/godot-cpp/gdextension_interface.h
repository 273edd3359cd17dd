/* Stands in for Godot's header, with the few types that the example and the host use. */
#include <stdint.h>

typedef uint8_t GDExtensionBool;
typedef void *GDExtensionClassLibraryPtr;
typedef void (*GDExtensionInterfaceFunctionPtr)(void);
typedef GDExtensionInterfaceFunctionPtr (*GDExtensionInterfaceGetProcAddress)(const char *);
typedef void (*GDExtensionInterfacePrintWarning)(const char *, const char *, const char *, int32_t, GDExtensionBool);

typedef enum {
  GDEXTENSION_INITIALIZATION_SCENE = 2,
  GDEXTENSION_MAX_INITIALIZATION_LEVEL = 4
} GDExtensionInitializationLevel;

typedef struct {
  GDExtensionInitializationLevel minimum_initialization_level;
  void *userdata;
  void (*initialize)(void *, GDExtensionInitializationLevel), (*deinitialize)(void *, GDExtensionInitializationLevel);
} GDExtensionInitialization;
