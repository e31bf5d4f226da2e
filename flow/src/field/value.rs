//! The types that convert into a field's bits.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::{MacAddr, OfPort};

/// Something that a field can hold. Only flowsnap implements it.
pub trait FieldValue: Copy + Sealed {
    /// The value as a number, in the low bits.
    fn to_bits(self) -> u128;
}

pub trait Sealed {}

macro_rules! field_values {
    ($($type:ty => $bits:expr),*) => {$(
        impl Sealed for $type {}

        impl FieldValue for $type {
            #[inline]
            fn to_bits(self) -> u128 {
                $bits(self).into()
            }
        }
    )*};
}

field_values! {
    u8 => u128::from, u16 => u128::from, u32 => u128::from, u64 => u128::from,
    u128 => std::convert::identity, bool => u8::from, OfPort => OfPort::get,
    MacAddr => MacAddr::to_bits, Ipv4Addr => Ipv4Addr::to_bits, Ipv6Addr => Ipv6Addr::to_bits,
    IpAddr => address_bits
}

fn address_bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}
