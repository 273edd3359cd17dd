//! A safe wrapper for what digits.netbake.h declares.

use std::ffi::{c_char, c_int, CStr};
use std::ptr;

#[allow(dead_code)]
mod sizes {
    include!(concat!(env!("OUT_DIR"), "/sizes.rs"));
}

pub type Image = [f32; sizes::INPUT_IMAGE_SIZE];
pub type Scores = [f32; sizes::OUTPUT_SCORES_SIZE];

/// `netbake_context`, with every member that netbake.h gives it.
#[repr(C)]
struct Context {
    arena: *mut u8,
    arena_bytes: usize,
    pool: *mut u8,
    state: *mut u8,
    state_bytes: usize,
    params: *const u8,
    params_bytes: usize,
    params_table_: *const *const u8,
}

#[repr(C)]
struct Inputs {
    image: *const f32,
}

#[repr(C)]
struct Outputs {
    scores: *mut f32,
}

extern "C" {
    fn digits_run(context: &Context, inputs: &Inputs, outputs: &Outputs) -> c_int;
    fn netbake_status_text(status: c_int) -> *const c_char;
}

pub struct Digits {
    arena: Vec<u8>,
}

impl Digits {
    pub fn new() -> Self {
        let arena = vec![0; sizes::ARENA_BYTES];
        Self { arena }
    }

    pub fn run(&mut self, image: &Image) -> Result<Scores, String> {
        let context = Context {
            arena: self.arena.as_mut_ptr(),
            arena_bytes: self.arena.len(),
            pool: ptr::null_mut(),
            state: ptr::null_mut(),
            state_bytes: 0,
            params: ptr::null(),
            params_bytes: 0,
            params_table_: ptr::null(),
        };
        let mut scores = [0.0; sizes::OUTPUT_SCORES_SIZE];
        let inputs = Inputs {
            image: image.as_ptr(),
        };
        let outputs = Outputs {
            scores: scores.as_mut_ptr(),
        };
        // SAFETY: each buffer has the size that the header gives, and a run touches nothing else.
        let status = unsafe { digits_run(&context, &inputs, &outputs) };
        if status == 0 {
            return Ok(scores);
        }
        // SAFETY: every status has a static text.
        let text = unsafe { CStr::from_ptr(netbake_status_text(status)) };
        Err(text.to_string_lossy().into_owned())
    }
}
