#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// By default freed memory is kept for seconds, and so what one greedy caller gave up would add to what the next takes.
const PURGE_DELAY_MILLIS: std::ffi::c_long = 20;

fn main() -> std::process::ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MILLIS);
    nodeinfo::internal::main()
}
