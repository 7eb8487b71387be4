//! The time that instances and pods themselves needed during a roll, by the lab's journal.
//!
//! Under the default limits a roll is one chain, so its critical path is the time in which anything was starting or
//! stopping. Every moment in which nothing was is the roller's own.

use jiff::Timestamp;
use stanchion_lab::aws::{Entry, Event};
use stanchion_lab::kops::{Journal, PodKind};

pub type Span = (Timestamp, Timestamp);

/// The spans of the roll in which nothing was starting or stopping. The rest of it is the floor.
pub fn idle_spans(journal: &Journal, started: Timestamp, ended: Timestamp) -> Vec<Span> {
    let instances = journal.instances.iter().filter_map(|entry| Some((entry.at, end_of(journal, entry)?)));
    // DaemonSet pods start as a part of their node.
    let successors = journal.pods.values().filter(|pod| pod.kind == PodKind::Workload);
    let starting = successors.filter_map(|pod| Some((pod.created, pod.ready?)));
    let stopping = journal.pods.values().filter_map(|pod| {
        // A roll waits for a pod's containers to end, and not for its object to go, which can outlive the node.
        let node_ended = journal.instance_event(pod.node.as_ref()?, &Event::TerminationRequested);
        let end = [pod.stopped, pod.gone, node_ended].into_iter().flatten().min();
        pod.deletion_started.zip(end).filter(|(from, to)| from < to)
    });
    gaps(instances.chain(starting).chain(stopping).filter(|(from, _)| *from >= started).collect(), (started, ended))
}

/// When the work that `entry` set off was over.
fn end_of(journal: &Journal, entry: &Entry) -> Option<Timestamp> {
    let mut later = journal.instances.iter().filter(|other| other.at >= entry.at);
    let next_launch = later.clone().find(|other| other.event == Event::Launched).map(|launch| launch.at);
    let own = |event: Event| journal.instance_event(&entry.instance_id, &event);
    match &entry.event {
        Event::Detaching => next_launch,
        Event::Launched => {
            let healthy =
                later.find(|other| other.instance_id == entry.instance_id && matches!(other.event, Event::Healthy(_)));
            journal.node_in_service(&entry.instance_id).max(healthy.map(|healthy| healthy.at))
        }
        Event::Deregistered(balancer) => own(Event::Drained(balancer.clone())),
        // Only a member's end makes its group launch another.
        Event::TerminationRequested => {
            own(Event::Terminated).max(next_launch.filter(|_| own(Event::Detaching).is_none()))
        }
        _ => None,
    }
}

/// The parts of the whole that no span covers.
fn gaps(mut spans: Vec<Span>, (started, ended): Span) -> Vec<Span> {
    spans.push((ended, ended));
    spans.sort();
    let (mut gaps, mut reached) = (Vec::new(), started);
    for (from, to) in spans.into_iter().filter(|(from, _)| *from <= ended) {
        gaps.extend((reached < from).then_some((reached, from)));
        reached = reached.max(to);
    }
    gaps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_no_span_covers_is_a_gap() {
        let span = |(from, to)| (Timestamp::from_second(from).unwrap(), Timestamp::from_second(to).unwrap());
        let spans = [(20, 21), (1, 10), (2, 4), (8, 12), (40, 50)].map(span);
        assert_eq!(gaps(spans.into(), span((0, 30))), [(0, 1), (12, 20), (21, 30)].map(span));
    }
}
