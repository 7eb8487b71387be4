//! Chooses the node that an address goes to.

use std::collections::BTreeMap;

use super::survey::{Member, Survey};
use crate::picture::{Address, Server};
use crate::reason::{Reason, Unfit};

/// The error says why the address stays. It is `None` for the moment until a first round of probes has ended.
pub fn choose<'a>(
    survey: &Survey<'a>,
    address: &Address,
    reason: Reason,
) -> Result<(Member<'a>, &'a Server), Option<String>> {
    let holder = survey.holder(address);
    let is_holder = |member: &Member<'_>| holder.is_some_and(|holder| holder.node.name == member.node.name);
    let others: Vec<_> = survey.members.iter().filter(|member| !is_holder(member)).copied().collect();
    if reason == Reason::ProbeFailed && is_cut_off(survey, &others) {
        return Err(Some("no other node answers the leader either, so the fault may be on its own side".to_owned()));
    }

    let still_works = reason.is_planned() && holder.is_some_and(|holder| !survey.is_down(&holder));
    let (mut fit, mut objections) = (Vec::new(), BTreeMap::<Unfit, usize>::new());
    for member in &others {
        match survey.fitness(member, address) {
            Ok(_) if still_works && survey.is_down(member) => *objections.entry(Unfit::FailsProbe).or_default() += 1,
            Ok(_) if reason == Reason::ProbeFailed && !is_proven(survey, member) => {
                *objections.entry(Unfit::NotProven).or_default() += 1;
            }
            Ok(server) => fit.push((*member, server)),
            Err(objection) => *objections.entry(objection).or_default() += 1,
        }
    }
    let is_unheard = |member: &Member<'_>| member.target.is_some() && member.streak.is_none();
    if fit.iter().any(|(member, _)| is_unheard(member)) {
        return Err(None);
    }

    // The leader's own node answers through any firewall, which must not draw every address to it.
    let probes_tell = survey.members.iter().any(|member| !survey.is_own(member) && member.passes(1));
    let attempt = survey.picture.attempts.get(&address.name());
    let rank = |(member, server): &(Member<'a>, &Server)| {
        let tried = attempt.filter(|attempt| attempt.intent.to == member.node.name);
        (
            survey.is_down(member),
            probes_tell && !member.passes(1),
            // Repeat an attempt that may have worked, and avoid a server where it did not.
            !tried.is_some_and(|attempt| attempt.is_in_doubt),
            attempt.and_then(|attempt| attempt.failures.get(&member.node.name)),
            member.streak.is_some_and(|streak| streak.is_recovering),
            // A replica that cannot put the addresses on its node's interface is not ready.
            !survey.picture.hosts.ready.contains(&member.node.name),
            survey.others_on(member, address),
            survey.is_own(member),
            server.locked,
            &member.node.name,
        )
    };
    fit.into_iter().min_by_key(rank).ok_or_else(|| Some(explain(&objections)))
}

/// It passed in the very rounds in which the holder failed, and has not been down lately.
fn is_proven(survey: &Survey<'_>, member: &Member<'_>) -> bool {
    member.passes(survey.picture.rules.probe_failures) && member.streak.is_some_and(|streak| !streak.is_recovering)
}

/// Whether all the other machines that used to answer fell silent with the holder. In a cluster of two there are none
/// to ask, and it has to do that the leader reaches the API server and the cloud.
fn is_cut_off(survey: &Survey<'_>, others: &[Member<'_>]) -> bool {
    let mut witnesses = others.iter().filter(|it| !survey.is_own(it) && it.node.is_ready && it.has_passed()).peekable();
    witnesses.peek().is_some() && !witnesses.any(|witness| witness.passes(survey.picture.rules.probe_failures))
}

fn explain(objections: &BTreeMap<Unfit, usize>) -> String {
    let counts: Vec<_> = objections.iter().map(|(objection, count)| format!("{count} {objection}")).collect();
    match counts.as_slice() {
        [] => "there is no other node".to_owned(),
        counts => format!("no other node can take it: {}", counts.join(", ")),
    }
}
