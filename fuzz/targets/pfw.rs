#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| dft_fuzz::read(&dft_pfw_reader::Pfw, &["a.pfw"], data));
