//! The two requests of rtnetlink(7) that add and remove an address.

use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

const AF_NETLINK: i32 = 16;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
const RTM_NEWADDR: u16 = 20;
const RTM_DELADDR: u16 = 21;
const NLM_F_REQUEST_AND_ACK: u16 = 0x001 | 0x004;
const NLM_F_CREATE_EXCLUSIVELY: u16 = 0x400 | 0x200;
const IFA_LOCAL: u16 = 2;
const IFA_CACHEINFO: u16 = 6;
const IFA_F_NODAD: u8 = 2;
const HEADER_BYTES: usize = 16;

pub(super) fn add(interface: &str, ip: IpAddr) -> io::Result<()> {
    send(interface, RTM_NEWADDR, NLM_F_REQUEST_AND_ACK | NLM_F_CREATE_EXCLUSIVELY, ip)
}

pub(super) fn remove(interface: &str, ip: IpAddr) -> io::Result<()> {
    send(interface, RTM_DELADDR, NLM_F_REQUEST_AND_ACK, ip)
}

/// The kernel answers within the call, so this does not block.
fn send(interface: &str, kind: u16, flags: u16, ip: IpAddr) -> io::Result<()> {
    let index = std::fs::read_to_string(format!("/sys/class/net/{interface}/ifindex"));
    let index = index.ok().and_then(|text| text.trim().parse().ok());
    let index = index.ok_or_else(|| io::Error::other("there is no such interface"))?;

    let mut socket = Socket::new(Domain::from(AF_NETLINK), Type::DGRAM, None)?;
    socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    socket.write_all(&request(index, kind, flags, ip))?;
    // The acknowledgement is a header, then zero or a negated errno.
    let mut reply = [0; HEADER_BYTES + 4];
    socket.read_exact(&mut reply)?;
    let [.., a, b, c, d] = reply;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code.saturating_neg())),
    }
}

fn request(interface: u32, kind: u16, flags: u16, ip: IpAddr) -> Vec<u8> {
    // struct ifaddrmsg: family, prefix length, flags, scope and interface.
    let (head, attributes) = match ip {
        IpAddr::V4(ip) => ([AF_INET, 32, 0, 0], attribute(IFA_LOCAL, &ip.octets())),
        IpAddr::V6(ip) => {
            // Valid for ever and preferred for no time, or a node would send from an address that is routed elsewhere.
            let lifetimes = [0, u32::MAX, 0, 0].map(u32::to_ne_bytes).concat();
            let attributes = [attribute(IFA_LOCAL, &ip.octets()), attribute(IFA_CACHEINFO, &lifetimes)];
            ([AF_INET6, 128, IFA_F_NODAD, 0], attributes.concat())
        }
    };
    let body = [&head, &interface.to_ne_bytes(), attributes.as_slice()].concat();
    // struct nlmsghdr: length, type, flags, and a sequence number and a port that we have no use for.
    let length = (HEADER_BYTES + body.len()) as u32;
    [&length.to_ne_bytes(), kind.to_ne_bytes().as_slice(), &flags.to_ne_bytes(), &[0; 8], &body].concat()
}

/// Every value here is a multiple of four bytes long, so none needs padding.
fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat()
}
