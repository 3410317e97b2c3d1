#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| dft_fuzz::read(
    &dft_formats::otf2::Otf2,
    &["a.otf2", "a.def", "a/0.def", "a/0.evt", "a/1.def", "a/1.evt"],
    data
));
