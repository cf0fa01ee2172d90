//! The faults that a run suffers, one after another, often before the last has been mended.

use crate::world::{Network, World, sleep};
use std::sync::Arc;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Crash,
    Bounce,
    BounceAll,
    /// The others come back having forgotten the lease that they granted to the isolated one.
    IsolateAndBounceOthers,
    StopGracefully,
    Pause,
    Isolate,
    Split,
    CutOneWay,
    CutBothWays,
    Clog,
    Flaky,
    StallDisk,
    FailSync,
    StepClock,
}

pub const ALL: &[Fault] = &[
    Fault::Crash,
    Fault::Bounce,
    Fault::BounceAll,
    Fault::IsolateAndBounceOthers,
    Fault::StopGracefully,
    Fault::Pause,
    Fault::Isolate,
    Fault::Split,
    Fault::CutOneWay,
    Fault::CutBothWays,
    Fault::Clog,
    Fault::Flaky,
    Fault::StallDisk,
    Fault::FailSync,
    Fault::StepClock,
];

pub async fn inflict(world: &Arc<World>, fault: Fault) {
    let (machine, other) = (world.pick(world.machines()), world.pick(world.machines()));
    world.note(format_args!("{fault:?} m{machine} m{other}"));
    let bounce = |machines: Vec<usize>| {
        machines.iter().for_each(|machine| world.crash(*machine));
        machines.iter().for_each(|machine| world.start(*machine));
    };
    match fault {
        Fault::Crash => world.crash(machine),
        Fault::Bounce => bounce(vec![machine]),
        Fault::BounceAll => bounce(world.machines().collect()),
        Fault::IsolateAndBounceOthers => {
            world.partition(&[machine]);
            bounce(world.machines().filter(|other| *other != machine).collect());
        }
        Fault::StopGracefully => {
            let hand_over = world.on(machine, |node| async move { node.hand_over().await });
            tokio::time::timeout(crate::world::millis(1000), hand_over).await.ok();
            world.crash(machine);
        }
        Fault::Pause => world.set_paused(machine, true),
        Fault::Isolate => world.partition(&[machine]),
        Fault::Split => world.partition(&Vec::from_iter(world.machines().filter(|_| world.chance(0.4)))),
        Fault::CutOneWay => world.state().network.cut.extend([(machine, other)]),
        Fault::CutBothWays => world.state().network.cut.extend([(machine, other), (other, machine)]),
        Fault::Clog => world.state().network.clogged.extend([(machine, other)]),
        Fault::Flaky => {
            let rate = world.one_of(&[0.01, 0.05, 0.2]);
            world.state().network.mishap_rate = rate;
        }
        Fault::StallDisk => world.state().machines[machine].is_disk_stalled = true,
        Fault::FailSync => world.state().machines[machine].fails_next_sync = true,
        Fault::StepClock => {
            let step = world.one_of(&[60_000_000, -120_000_000, 700_000, -700_000]);
            world.state().machines[machine].wall_offset_micros += step;
        }
    }
}

/// Clocks stay as wrong as they are.
pub fn mend(world: &Arc<World>) {
    world.note(format_args!("mend"));
    world.state().network = Network::default();
    for machine in world.machines() {
        world.set_paused(machine, false);
        world.state().machines[machine].is_disk_stalled = false;
        world.state().machines[machine].added_sync_ms = 0;
        world.state().machines[machine].fails_next_sync = false;
        world.start(machine);
    }
}

pub async fn torment(world: &Arc<World>, faults: &[Fault], rounds: usize) {
    for _ in 0..rounds {
        inflict(world, world.one_of(faults)).await;
        let longest = world.one_of(&[100, 1500, 3500]);
        sleep(world.pick(0..longest)).await;
        if world.chance(0.6) {
            mend(world);
            sleep(world.pick(0..2000)).await;
        }
    }
}
