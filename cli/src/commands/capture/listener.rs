//! A packet socket that hears what is sent to one link.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{
    self, AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockProtocol, SockType, sockopt,
};
use nix::sys::time::TimeSpec;
use nix::{getsockopt_impl, libc, setsockopt_impl, sockopt_impl};

/// How much the kernel queues while the recorder is busy: a tenth of a second of 2 Gbit/s or more.
const QUEUE_BYTES: usize = 32 << 20;
const ADDRESSES: usize = 12;
const TAG: usize = 4;

sockopt_impl!(
    /// What the socket has heard and dropped since this was last read.
    Statistics, GetOnly, libc::SOL_PACKET, libc::PACKET_STATISTICS, libc::tpacket_stats
);
sockopt_impl!(
    /// Has each frame come with the VLAN tag that the kernel holds apart from it.
    Auxiliary, SetOnly, libc::SOL_PACKET, libc::PACKET_AUXDATA, bool
);

pub(super) struct Frame<'a> {
    /// Since the Unix epoch.
    pub(super) time: Duration,
    pub(super) bytes: &'a [u8],
    /// Before it was cut to the snap length.
    pub(super) length: usize,
}

pub(super) struct Listener {
    socket: OwnedFd,
    control: Vec<u8>,
}

fn packet_socket() -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    socket::socket(AddressFamily::Packet, SockType::Raw, flags, SockProtocol::EthAll)
}

impl Listener {
    pub(super) fn is_permitted() -> bool {
        !matches!(packet_socket(), Err(Errno::EPERM | Errno::EACCES))
    }

    pub(super) fn on(link: &str) -> io::Result<Self> {
        let mut links = nix::ifaddrs::getifaddrs()?.filter(|it| it.interface_name == link);
        let address = links.find_map(|it| it.address?.as_link_addr().copied());
        let socket = packet_socket()?;
        socket::bind(socket.as_raw_fd(), &address.ok_or(Errno::ENODEV)?)?;
        socket::setsockopt(&socket, sockopt::ReceiveTimestampns, &true)?;
        socket::setsockopt(&socket, Auxiliary, &true)?;
        // In a user namespace, the system's limit on queues stands.
        socket::setsockopt(&socket, sockopt::RcvBufForce, &QUEUE_BYTES)
            .or_else(|_| socket::setsockopt(&socket, sockopt::RcvBuf, &QUEUE_BYTES))?;
        let control = nix::cmsg_space!(TimeSpec, libc::tpacket_auxdata);
        let mut listener = Self { socket, control };
        // Until it was bound, it heard every link.
        while listener.receive(&mut [0])?.is_some() {}
        listener.take_dropped()?;
        Ok(listener)
    }

    /// The next frame, cut to the size of `buffer`, if one is waiting.
    pub(super) fn receive<'a>(&mut self, buffer: &'a mut [u8]) -> io::Result<Option<Frame<'a>>> {
        let (socket, mut slices) = (self.socket.as_raw_fd(), [IoSliceMut::new(buffer)]);
        let control = Some(self.control.as_mut_slice());
        let message = match socket::recvmsg::<()>(socket, &mut slices, control, MsgFlags::MSG_TRUNC)
        {
            Err(Errno::EAGAIN) => return Ok(None),
            message => message?,
        };
        let (mut time, mut tag, mut length) = (Duration::ZERO, None, message.bytes);
        for note in message.cmsgs()? {
            match note {
                ControlMessageOwned::ScmTimestampns(stamp) => time = stamp.into(),
                ControlMessageOwned::Unknown(auxiliary) => tag = vlan_tag(&auxiliary.data_bytes),
                _ => {}
            }
        }
        if let Some(tag) = tag {
            length += TAG;
            let kept = length.min(buffer.len());
            insert_tag(&mut buffer[..kept], tag);
        }
        Ok(Some(Frame { time, bytes: &buffer[..length.min(buffer.len())], length }))
    }

    /// How many frames found the queue full since the last call.
    pub(super) fn take_dropped(&self) -> io::Result<u64> {
        Ok(socket::getsockopt(&self.socket, Statistics)?.tp_drops.into())
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The tag in a `tpacket_auxdata`, as it stands in a frame. The kernel's datapath sends tags so.
fn vlan_tag(auxiliary: &[u8]) -> Option<[u8; TAG]> {
    let status = u32::from_ne_bytes(*auxiliary.first_chunk()?);
    let field = |at: usize| Some(u16::from_ne_bytes(*auxiliary.get(at..)?.first_chunk()?));
    let [a, b] = field(std::mem::offset_of!(libc::tpacket_auxdata, tp_vlan_tpid))?.to_be_bytes();
    let [c, d] = field(std::mem::offset_of!(libc::tpacket_auxdata, tp_vlan_tci))?.to_be_bytes();
    (status & libc::TP_STATUS_VLAN_VALID != 0).then_some([a, b, c, d])
}

/// Moves what follows the addresses along. The end of `frame` is lost.
fn insert_tag(frame: &mut [u8], tag: [u8; TAG]) {
    let Some(rest) = frame.get_mut(ADDRESSES..) else { return };
    let room = TAG.min(rest.len());
    rest.rotate_right(room);
    rest[..room].copy_from_slice(&tag[..room]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_that_the_kernel_holds_apart_goes_back_after_the_addresses() {
        let auxiliary = |status: u32| {
            [&status.to_ne_bytes()[..], &[0; 12], &200_u16.to_ne_bytes(), &0x8100_u16.to_ne_bytes()]
                .concat()
        };
        assert_eq!(vlan_tag(&auxiliary(libc::TP_STATUS_USER)), None);
        let tag = vlan_tag(&auxiliary(libc::TP_STATUS_VLAN_VALID)).unwrap();

        let tagged = b"destinsource\x81\0\0\xc8payload";
        for snaplen in 1..=tagged.len() {
            let mut frame = b"destinsourcepayload...."[..snaplen].to_vec();
            insert_tag(&mut frame, tag);
            assert_eq!(frame, tagged[..snaplen]);
        }
    }
}
