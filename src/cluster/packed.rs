//! Keeps the JSON text of cached objects small.
//!
//! Objects of one kind are much alike, above all in their `managedFields`, and those of one bundle differ in little but
//! names. So each is compressed against an earlier one, which leaves about a quarter of it.

use std::sync::Arc;

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use parking_lot::Mutex;

/// Each compression reads the whole sample first.
const MAX_SAMPLE_BYTES: usize = 4096;
/// A sample lives as long as any text that was packed with it, so a new one is taken at most this often.
const MIN_USES: usize = 64;
/// A text that shrinks less than this many times is unlike the sample.
const GOOD_RATIO: usize = 4;

/// One for each kind.
#[derive(Default)]
pub(crate) struct Packer(Mutex<Sample>);

#[derive(Default)]
struct Sample {
    text: Arc<Vec<u8>>,
    uses: usize,
}

pub(crate) struct Packed {
    sample: Arc<Vec<u8>>,
    bytes: Box<[u8]>,
}

impl Packer {
    pub fn pack(&self, text: &str) -> Packed {
        let (text, mut current) = (text.as_bytes(), self.0.lock());
        // A copy, since shrinking the buffer in place would leave a hole behind each.
        let bytes: Box<[u8]> = compress_prepend_size_with_dict(text, &current.text).as_slice().into();
        let sample = current.text.clone();
        current.uses += 1;
        if bytes.len() * GOOD_RATIO > text.len() && (current.uses >= MIN_USES || sample.is_empty()) {
            *current = Sample { text: Arc::new(text[..text.len().min(MAX_SAMPLE_BYTES)].to_vec()), uses: 0 };
        }
        Packed { sample, bytes }
    }
}

impl Packed {
    pub fn text(&self) -> String {
        let bytes = decompress_size_prepended_with_dict(&self.bytes, &self.sample).unwrap_or_default();
        String::from_utf8(bytes).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_text_comes_back_whole_after_the_sample_has_changed() {
        let (packer, mut rng) = (Packer::default(), fastrand::Rng::with_seed(1));
        let mut text = |_| {
            let length = [0, 1, 3, 70, 5000, 70_000][rng.usize(..6)];
            String::from_iter((0..length).map(|_| ['a', 'b', '"', 'é', '語'][rng.usize(..5)]))
        };
        let texts = Vec::from_iter((0..3 * MIN_USES).map(&mut text));
        let packed = Vec::from_iter(texts.iter().map(|text| packer.pack(text)));
        assert!(packed.iter().zip(&texts).all(|(packed, text)| packed.text() == *text));
        assert!(!Arc::ptr_eq(&packed[MIN_USES / 2].sample, &packed[3 * MIN_USES - 1].sample));
    }

    #[test]
    fn texts_that_are_alike_shrink_even_if_the_first_was_not() {
        let mut rng = fastrand::Rng::with_seed(1);
        let [odd, usual] = [(); 2].map(|()| String::from_iter((0..1000).map(|_| rng.alphanumeric())));
        let packer = Packer::default();
        packer.pack(&odd);
        let sizes = Vec::from_iter((0..2 * MIN_USES).map(|n| packer.pack(&format!("{n}{usual}")).bytes.len()));
        assert!(sizes[0] > 900 && sizes[MIN_USES..].iter().all(|size| *size < 100), "{sizes:?}");
    }
}
