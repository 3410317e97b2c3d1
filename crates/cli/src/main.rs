fn main() -> std::process::ExitCode {
    dft_analyze::run(std::env::args_os()).into()
}
