//! The argument of a filter or mapper call, in the layout of the module's interface: see docs/guests/flat-interface.md.

mod pickle;
mod rows;
mod slots;

use super::chunk_context::ChunkContext;
use super::event_view::EventView;
use super::operators::ValueRequirements;
use super::pending_event::PendingEvent;
use super::projection::Projection;
use crate::guest::{CallError, Interface, Kind, Module};
use crate::record::Field;

pub struct ModuleInput {
    projection: Projection,
    interface: Interface,
    /// A mapper can write out what it reads, so only its projections are marked.
    is_mapper: bool,
    /// What each input of this module starts with.
    header: Vec<u8>,
    /// The module's `memory`.
    max_bytes: usize,
}

/// The input has grown past `max_bytes`. Pending events share their values, so after a fan-out it has no other bound.
struct InputTooLarge;

impl ModuleInput {
    /// Adds the paths that `module` reads to `requirements`.
    pub fn new(module: &Module, requirements: &mut ValueRequirements) -> ModuleInput {
        let declared_fields = module.declared_fields.as_deref();
        declared_fields.unwrap_or(&Field::ENVELOPE).iter().for_each(|field| requirements.add_field(field));
        let projection = Projection::new(declared_fields, &mut requirements.extractor);
        let header = match module.interface {
            Interface::Envelopes => b"[".to_vec(),
            Interface::Slots => slots::encode_header(&projection),
            Interface::Pickle => pickle::encode_header(&projection),
            Interface::Rows => rows::encode_header(&projection),
        };
        let (interface, is_mapper) = (module.interface, module.config.kind != Kind::Filter);
        ModuleInput { projection, interface, is_mapper, header, max_bytes: module.config.memory }
    }

    /// Calls `call` with the encoding of `inputs`.
    pub fn with_encoded<T>(
        &self,
        context: &mut ChunkContext,
        inputs: &[PendingEvent],
        call: impl FnOnce(&[u8]) -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        let (batch, buffers) = (context.batch, &mut *context.buffers);
        let (scratch, out) = (&buffers.scratch, &mut buffers.text);
        let views = inputs.iter().map(|pending| EventView { batch, scratch, pending });
        out.clone_from(&self.header);
        let result = match self.interface {
            Interface::Envelopes => self.write_envelopes(views, out),
            Interface::Slots => self.write_slots(views, out),
            Interface::Pickle => self.write_pickle(views, out),
            Interface::Rows => self.write_rows(views, out),
        };
        result.map_err(|InputTooLarge| CallError::new("the record exceeds the module's `memory`".into()))?;
        call(out)
    }

    #[inline]
    fn check_size(&self, out: &[u8]) -> Result<(), InputTooLarge> {
        if out.len() > self.max_bytes { Err(InputTooLarge) } else { Ok(()) }
    }

    fn write_envelopes<'a>(
        &self,
        views: impl Iterator<Item = EventView<'a>>,
        out: &mut Vec<u8>,
    ) -> Result<(), InputTooLarge> {
        for (index, view) in views.enumerate() {
            out.extend((index > 0).then_some(b','));
            self.projection.write_envelope(view, out);
            self.check_size(out)?;
        }
        out.push(b']');
        Ok(())
    }
}
