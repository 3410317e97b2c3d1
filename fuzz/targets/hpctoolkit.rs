#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| dft_fuzz::read(
    &dft_formats::hpctoolkit::HpcToolkit,
    &["meta.db", "profile.db", "trace.db"],
    data
));
