//! Reads a drawing of a digit.

mod digits;

const DRAWING: [&[u8; 8]; 8] = [
    b"  ##### ",
    b"     ## ",
    b"     #  ",
    b"  ##### ",
    b"    #   ",
    b"   ##   ",
    b"   #    ",
    b"  ##    ",
];

fn main() -> Result<(), String> {
    let image = std::array::from_fn(|i| f32::from(DRAWING[i / 8][i % 8] == b'#'));
    let scores = digits::Digits::new().run(&image)?;
    let best = (0..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b]));
    let best = best.ok_or("the model has no scores")?;
    println!("{best}, with probability {:.6}", scores[best]);
    Ok(())
}
