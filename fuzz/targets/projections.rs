#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| dft_fuzz::read(
    &dft_formats::projections::Projections,
    &["a.sts", "a.0.log", "a.1.log"],
    data
));
