//! Compiles the model, and has Cargo link it.

use std::{env, fs, path::PathBuf, process::Command};

const SPEC: &str = "../../models/digits/digits.yaml";

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let depfile = out.join("digits.d");
    let status = Command::new("netbake")
        .args(["compile", SPEC, "--name", "digits", "-o"])
        .arg(&out)
        .arg("--depfile")
        .arg(&depfile)
        .status()
        .expect("netbake must be on the PATH");
    assert!(status.success(), "netbake could not compile {SPEC}");

    let header = fs::read_to_string(out.join("digits.netbake.h")).unwrap();
    let sizes: String = header.lines().filter_map(constant).collect();
    fs::write(out.join("sizes.rs"), sizes).unwrap();

    println!("cargo:rustc-link-search=native={}", out.display());
    println!("cargo:rustc-link-lib=static=digits");
    println!("cargo:rustc-link-lib=static=netbake");

    // The C compiler and its flags choose the model's target, and build the runtime.
    println!("cargo:rerun-if-env-changed=CC");
    println!("cargo:rerun-if-env-changed=CFLAGS");
    let rules = fs::read_to_string(depfile).unwrap();
    for file in rules.lines().filter_map(source) {
        println!("cargo:rerun-if-changed={file}");
    }
}

/// `#define DIGITS_ARENA_BYTES 64` gives `pub const ARENA_BYTES: usize = 64;`.
fn constant(line: &str) -> Option<String> {
    let mut words = line.strip_prefix("#define DIGITS_")?.split(' ');
    let (name, value) = (words.next()?, words.next()?.parse::<usize>().ok()?);
    Some(format!("pub const {name}: usize = {value};\n"))
}

/// The depfile has each source on an indented line of its own, escaped for Make.
fn source(line: &str) -> Option<String> {
    let name = line.strip_prefix("  ")?.trim_end_matches(" \\");
    let escapes = [("\\ ", " "), ("\\#", "#"), ("\\:", ":"), ("$$", "$")];
    let unescape = |name: String, (from, to): (&str, &str)| name.replace(from, to);
    Some(escapes.into_iter().fold(name.to_owned(), unescape))
}
