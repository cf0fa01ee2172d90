#[global_allocator]
static ALLOCATOR: henge_allocator::Allocator = henge_allocator::Allocator;

fn main() {
    henge_cli::main()
}
