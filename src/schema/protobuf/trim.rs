//! Reduces a file descriptor to the parts that determine its JSON, and validates what prost-reflect does not.
//!
//! Registries accept undefined options, so options must be removed before types are resolved.

use prost_reflect::prost_types::descriptor_proto::ExtensionRange;
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, EnumOptions, EnumValueDescriptorProto, FieldDescriptorProto,
    FileDescriptorProto, MessageOptions, OneofDescriptorProto,
};

/// Applies to a full name, including its package and enclosing messages.
const MAX_NAME_BYTES: usize = 512;
const MAX_ENUM_VALUES: usize = 65_535;
const MAX_EXTENSION_RANGES: usize = 1000;

/// The result has neither a name nor imports.
pub fn trim_file(file: FileDescriptorProto) -> Result<FileDescriptorProto, String> {
    if !matches!(file.syntax(), "" | "proto2" | "proto3") {
        return Err("only the syntaxes proto2 and proto3 are supported, not editions".to_owned());
    }
    let scope_length = match file.package() {
        "" => 0,
        package => package.split('.').try_fold(0, enter_scope)?,
    };
    Ok(FileDescriptorProto {
        syntax: file.syntax.filter(|syntax| !syntax.is_empty()),
        package: file.package,
        message_type: trim_each(file.message_type, scope_length, trim_message)?,
        enum_type: trim_each(file.enum_type, scope_length, trim_enum)?,
        extension: trim_each(file.extension, scope_length, trim_field)?,
        ..Default::default()
    })
}

/// Whether the source has `option map_entry = true`, as it does when a registry generated it from a descriptor.
pub fn has_map_entry_option(message: &DescriptorProto) -> bool {
    message.options.iter().flat_map(|options| &options.uninterpreted_option).any(|option| {
        matches!(&option.name[..], [name] if name.name_part == "map_entry") && option.identifier_value() == "true"
    })
}

fn trim_message(item: DescriptorProto, scope_length: usize) -> Result<DescriptorProto, String> {
    let scope_length = enter_scope(scope_length, item.name())?;
    if item.extension_range.len() > MAX_EXTENSION_RANGES {
        return Err(format!("{} has more than {MAX_EXTENSION_RANGES} extension ranges", item.name()));
    }
    let is_map_entry = item.options.as_ref().is_some_and(MessageOptions::map_entry) || has_map_entry_option(&item);
    let ranges = item.extension_range.into_iter().map(|range| ExtensionRange { options: None, ..range });
    Ok(DescriptorProto {
        name: item.name,
        field: trim_each(item.field, scope_length, trim_field)?,
        extension: trim_each(item.extension, scope_length, trim_field)?,
        nested_type: trim_each(item.nested_type, scope_length, trim_message)?,
        enum_type: trim_each(item.enum_type, scope_length, trim_enum)?,
        oneof_decl: trim_each(item.oneof_decl, scope_length, trim_oneof)?,
        extension_range: ranges.collect(),
        options: is_map_entry.then(|| MessageOptions { map_entry: Some(true), ..Default::default() }),
        ..Default::default()
    })
}

fn trim_field(item: FieldDescriptorProto, scope_length: usize) -> Result<FieldDescriptorProto, String> {
    enter_scope(scope_length, item.name())?;
    Ok(FieldDescriptorProto { json_name: item.name.clone(), default_value: None, options: None, ..item })
}

fn trim_oneof(item: OneofDescriptorProto, scope_length: usize) -> Result<OneofDescriptorProto, String> {
    enter_scope(scope_length, item.name())?;
    Ok(OneofDescriptorProto { options: None, ..item })
}

fn trim_enum(item: EnumDescriptorProto, scope_length: usize) -> Result<EnumDescriptorProto, String> {
    enter_scope(scope_length, item.name())?;
    if !(1..=MAX_ENUM_VALUES).contains(&item.value.len()) {
        return Err(format!("{} must have between 1 and {MAX_ENUM_VALUES} values", item.name()));
    }
    Ok(EnumDescriptorProto {
        name: item.name,
        value: trim_each(item.value, scope_length, trim_enum_value)?,
        options: Some(EnumOptions { allow_alias: Some(true), ..Default::default() }),
        ..Default::default()
    })
}

fn trim_enum_value(item: EnumValueDescriptorProto, scope_length: usize) -> Result<EnumValueDescriptorProto, String> {
    enter_scope(scope_length, item.name())?;
    Ok(EnumValueDescriptorProto { options: None, ..item })
}

fn trim_each<T>(items: Vec<T>, scope_length: usize, trim: fn(T, usize) -> Result<T, String>) -> Result<Vec<T>, String> {
    items.into_iter().map(|item| trim(item, scope_length)).collect()
}

/// Validates `name`, and returns the length of the scope that it opens inside a scope of `scope_length` bytes.
fn enter_scope(scope_length: usize, name: &str) -> Result<usize, String> {
    if scope_length + name.len() > MAX_NAME_BYTES {
        return Err(format!("a full name has more than {MAX_NAME_BYTES} bytes"));
    }
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(format!("{name:?} is not a valid name"));
    }
    Ok(scope_length + name.len() + 1)
}
