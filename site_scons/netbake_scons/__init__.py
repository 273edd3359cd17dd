"""netbake's build rules for SCons. They reach the compiler only through worker processes."""
