//! OpenFlow fields, matches, actions and flows, with their text form.
