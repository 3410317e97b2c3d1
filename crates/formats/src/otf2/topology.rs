//! Processes, threads and the world ranks of communicators' members.

use dft_model::{Map, Process, Set, Text};

use super::definitions::{Definitions, Group};

const MPI: u8 = 4;
const ALL_LOCATIONS: u8 = 4;
const SELF: u8 = 6;
const ALL_LOCATION_GROUPS: u8 = 7;

pub struct Topology<'a> {
    definitions: &'a Definitions,
    pub processes: Vec<Process>,
    process_of_group: Map<u32, u32>,
    /// For each paradigm, the world rank of each of its members.
    worlds: Map<u8, Vec<Option<u32>>>,
}

impl<'a> Topology<'a> {
    pub fn new(definitions: &'a Definitions) -> Self {
        let groups = &definitions.location_groups;
        // A GPU context is part of the process that created it.
        let owner = |id: u32| match groups.get(&id) {
            Some(group) if group.is_accelerator && groups.contains_key(&group.creator) => group.creator,
            _ => id,
        };
        let mut owners: Vec<u32> = definitions.locations.values().map(|location| owner(location.group)).collect();
        owners.sort_unstable();
        owners.dedup();
        let process_of_group = (definitions.locations.values())
            .map(|location| (location.group, owners.partition_point(|&id| id < owner(location.group)) as u32))
            .collect();
        let hosts = definitions.hosts.iter().copied().collect();
        let process = |id| Process {
            host: groups.get(id).and_then(|group| host_of(definitions, &hosts, group.node)),
            outer_first: true,
            origin_ns: Some(definitions.clock.origin_ns),
            ..Process::default()
        };
        let processes = owners.iter().map(process).collect();
        let mut topology = Self { definitions, processes, process_of_group, worlds: Map::default() };

        let is_world = |group: &&Group| matches!(group.role, ALL_LOCATIONS | ALL_LOCATION_GROUPS);
        let ranked: Vec<Option<usize>> = match definitions.groups.values().filter(is_world).find(|g| g.paradigm == MPI)
        {
            Some(world) => topology.members(world).collect(),
            None => (0..owners.len())
                .filter(|&index| groups.get(&owners[index]).is_none_or(|group| !group.is_accelerator))
                .map(Some)
                .collect(),
        };
        let source: Text = super::NAME.into();
        for (rank, process) in ranked.into_iter().enumerate().filter_map(|(rank, process)| Some((rank, process?))) {
            topology.processes[process].rank.get_or_insert((rank as i64, source.clone()));
        }
        for world in definitions.groups.values().filter(is_world) {
            let ranks = topology.members(world).map(|process| topology.rank_of(process?)).collect();
            topology.worlds.entry(world.paradigm).or_insert(ranks);
        }
        topology
    }

    /// The process of each member of a paradigm's world.
    fn members(&self, world: &Group) -> impl Iterator<Item = Option<usize>> {
        world.members.iter().map(|member| {
            let group = match world.role {
                ALL_LOCATIONS => self.definitions.locations.get(member)?.group,
                _ => *member as u32,
            };
            self.process_of_group.get(&group).map(|&process| process as usize)
        })
    }

    pub fn process_of(&self, location_group: u32) -> usize {
        self.process_of_group[&location_group] as usize
    }

    pub fn rank_of(&self, process: usize) -> Option<u32> {
        self.processes[process].rank.as_ref().map(|(rank, _)| *rank as u32)
    }

    /// How the process of world rank `own` finds its peers in a communicator.
    pub fn peers(&'a self, comm: u32, own: Option<u32>) -> Peers<'a> {
        let side = |id| {
            let group = self.definitions.groups.get(&id)?;
            Some((group, self.worlds.get(&group.paradigm).map_or(&[][..], Vec::as_slice)))
        };
        let Some(&(first, second)) = self.definitions.comms.get(&comm) else { return Peers::Unknown };
        let holds_own = |(group, world): (&Group, &[Option<u32>])| {
            group.role == SELF || group.members.iter().any(|&member| world.get(member as usize) == Some(&own))
        };
        // In an inter-communicator, peers are in the other group.
        match side(second.filter(|_| side(first).is_some_and(holds_own)).unwrap_or(first)) {
            None => Peers::Unknown,
            Some((group, _)) if group.role == SELF => Peers::Own(own),
            Some((group, world)) if group.global_members || group.role == ALL_LOCATIONS => Peers::World(world),
            Some((group, world)) => Peers::Subset(&group.members, world),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Peers<'a> {
    Unknown,
    Own(Option<u32>),
    World(&'a [Option<u32>]),
    Subset(&'a [u64], &'a [Option<u32>]),
}

impl Peers<'_> {
    pub fn world_rank(self, rank: u32) -> Option<u32> {
        match self {
            Self::Unknown => None,
            Self::Own(own) => own.filter(|_| rank == 0),
            Self::World(world) => *world.get(rank as usize)?,
            Self::Subset(members, world) => *world.get(*members.get(rank as usize)? as usize)?,
        }
    }
}

/// The nearest node at or above `start` that is marked as a host; failing that, `start` itself.
fn host_of(definitions: &Definitions, hosts: &Set<u32>, start: u32) -> Option<Text> {
    let node = |id: u32| Some((id, definitions.nodes.get(&id)?));
    let mut ancestors = std::iter::successors(node(start), |(_, child)| node(child.parent)).take(16);
    let is_host = |id, class| hosts.contains(&id) || definitions.string(class).is_some_and(|class| &**class == "node");
    let (_, host) = ancestors.find(|(id, node)| is_host(*id, node.class)).or_else(|| node(start))?;
    definitions.string(host.name).filter(|name| !name.is_empty()).cloned()
}
