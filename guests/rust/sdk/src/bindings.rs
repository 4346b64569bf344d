//! The generated bindings. `setup` and each kind of module have their own world here, and a module combines `setup`
//! with one of the others. Bindings for the worlds of `slots.wit` would each define `setup` and conflict.

pub mod setup {
    wit_bindgen::generate!({
        inline: "package wasmweir:sdk-setup; world setup-part {
            import wasmweir:guest/types@1.0.0; import wasmweir:guest/logging@1.0.0;
            import wasmweir:guest/crypto@1.0.0; import wasmweir:guest/tables@1.0.0;
            export wasmweir:guest/setup@1.0.0;
        }",
        path: "wit",
        world: "wasmweir:sdk-setup/setup-part",
        generate_all,
        generate_unused_types: true,
        pub_export_macro: true,
        export_macro_name: "export_setup",
    });
}

pub mod filter {
    wit_bindgen::generate!({
        inline: "package wasmweir:sdk-filter; world filter-part { export wasmweir:slots/filter@1.0.0; }",
        path: "wit",
        world: "wasmweir:sdk-filter/filter-part",
        generate_all,
        pub_export_macro: true,
        export_macro_name: "export_filter",
    });
}

pub mod mapper {
    wit_bindgen::generate!({
        inline: "package wasmweir:sdk-mapper; world mapper-part { export wasmweir:slots/mapper@1.0.0; }",
        path: "wit",
        world: "wasmweir:sdk-mapper/mapper-part",
        generate_all,
        pub_export_macro: true,
        export_macro_name: "export_mapper",
    });
}

pub mod processor {
    wit_bindgen::generate!({
        inline: "package wasmweir:sdk-processor; world processor-part {
            export wasmweir:guest/migration@1.0.0; export wasmweir:slots/processor@1.0.0;
        }",
        path: "wit",
        world: "wasmweir:sdk-processor/processor-part",
        generate_all,
        pub_export_macro: true,
        export_macro_name: "export_processor",
    });
}

pub mod decoder {
    wit_bindgen::generate!({
        inline: "package wasmweir:sdk-decoder; world decoder-part { export wasmweir:guest/decoder@1.0.0; }",
        path: "wit",
        world: "wasmweir:sdk-decoder/decoder-part",
        with: { "wasmweir:guest/types@1.0.0": crate::bindings::types, "wasmweir:guest/decoder@1.0.0": generate },
        pub_export_macro: true,
        export_macro_name: "export_decoder",
    });
}

pub use decoder::exports::wasmweir::guest::decoder::Encoded;
pub use setup::wasmweir::guest::{crypto, logging, tables, types};
