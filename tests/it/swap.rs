//! Swapping modules and steps in a running pipeline.

use std::os::unix::fs::symlink;

use crate::support::*;

const PAYMENT: &str = "{\"card\":\"12345\",\"email\":\"a\"}\n";
const REDACTED: &str = "**** 2345";
const HASHED: &str = "\"customer\"";

fn build_config(steps: &str) -> String {
    format!("envelope = 'value-only'\n{FROM_STDIN}{steps}\n{TO_STDOUT}{ADMIN}")
}

const STEP: &str = "[[step]]\nmap = 'm.wasm'\nconfig.secret = 's'";

/// Writes one payment to stdin and returns the resulting event.
fn process_payment(process: &mut Process) -> String {
    let previous_length = process.read_stdout().len();
    process.write_stdin(PAYMENT);
    wait_for("an event", || {
        Some(process.read_stdout()[previous_length..].to_owned()).filter(|event| event.ends_with('\n'))
    })
}

#[test]
fn write_rename_and_symlink_change_each_swap_the_module() {
    let directory = TestDirectory::new(&build_config(STEP));
    let mut process = directory.install_file("m.wasm", get_prebuilt_path("redact")).spawn_process("run p.toml");
    assert!(process_payment(&mut process).contains(REDACTED));

    directory.write_file("m.wasm", std::fs::read(get_prebuilt_path("pseudonymize")).unwrap());
    process.wait_for_counter("swaps", 1);
    assert!(process_payment(&mut process).contains(HASHED));

    // Kubernetes mounts a ConfigMap this way: the file is a symlink into a directory that is also a symlink.
    for (version, module, expected, swap_count) in [("v1", "redact", REDACTED, 2), ("v2", "pseudonymize", HASHED, 3)] {
        std::fs::create_dir(directory.get_path(version)).unwrap();
        directory.install_file(&format!("{version}/m.wasm"), get_prebuilt_path(module));
        for (target, name) in
            [(version, "data"), ("data/m.wasm", "m.wasm")].into_iter().take(if swap_count == 2 { 2 } else { 1 })
        {
            symlink(target, directory.get_path("link")).unwrap();
            std::fs::rename(directory.get_path("link"), directory.get_path(name)).unwrap();
        }
        process.wait_for_counter("swaps", swap_count);
        assert!(process_payment(&mut process).contains(expected));
    }
    let digest = process.get_status()["modules"][0]["digest"].as_str().unwrap().to_owned();
    assert!(process.get_admin_response("/metrics").1.contains(&digest) && process.read_stderr().contains(&digest));
}

#[test]
fn invalid_module_is_rejected_and_the_old_module_keeps_running() {
    let directory = TestDirectory::new(&build_config(STEP));
    let mut process = directory.install_file("m.wasm", get_prebuilt_path("redact")).spawn_process("run p.toml");
    process_payment(&mut process);
    let read_module = |name| std::fs::read(get_prebuilt_path(name)).unwrap();
    let invalid_modules = [
        (read_module("redact")[..9000].to_vec(), "corrupt or truncated"),
        (read_module("large"), "the module is a filter"),
        (read_module("conformance-mapper"), "unknown op"),
    ];
    for ((module, reason), rejection_count) in invalid_modules.into_iter().zip(1..) {
        directory.write_file("next", module).install_file("m.wasm", directory.get_path("next"));
        process.wait_for_counter("refused_swaps", rejection_count);
        process.wait_for_log(reason);
        assert!(process_payment(&mut process).contains(REDACTED));
    }
    assert_eq!(process.get_status()["swaps"], 0);
    assert!(process.get_admin_response("/metrics").1.contains(r#"wasmweir_swaps_total{result="refused"} 3"#));
}

#[test]
fn sighup_reloads_steps_and_mapping() {
    let directory = TestDirectory::new(&build_config(""));
    let mut process = directory.install_file("m.wasm", get_prebuilt_path("redact")).spawn_process("run p.toml");
    assert_eq!(process_payment(&mut process), PAYMENT);

    directory.write_file("p.toml", build_config("[[step]]\nmpa = 'm.wasm'"));
    process.send_signal("HUP");
    process.wait_for_log("did you mean `map`");
    assert_eq!(process_payment(&mut process), PAYMENT);

    directory.write_file("p.toml", build_config(STEP));
    process.send_signal("HUP");
    process.wait_for_counter("swaps", 1);
    assert!(process_payment(&mut process).contains(REDACTED));
    // After the reload, the module file of the new step is watched.
    directory.install_file("m.wasm", get_prebuilt_path("pseudonymize"));
    process.wait_for_counter("swaps", 2);
}

#[test]
fn halted_stdin_retains_its_lines_until_a_swap() {
    let directory = TestDirectory::new(&build_config(STEP));
    let mut process = directory.install_file("m.wasm", get_prebuilt_path("redact")).spawn_process("run p.toml");
    process.write_stdin([PAYMENT, "{\"email\":\"b\"}\n", PAYMENT].concat());
    process.wait_for_log("is halted at that record");
    process.write_stdin(PAYMENT);
    directory.install_file("m.wasm", get_prebuilt_path("pseudonymize"));
    process.wait_for_counter("emitted", 4);
    let output = process.stop().assert_success();
    assert_eq!(
        output.get_stdout_lines().iter().map(|line| line.contains(HASHED)).collect::<Vec<_>>(),
        [false, true, true, true]
    );
}

#[test]
fn reload_that_changes_a_decoder_is_rejected_entirely() {
    let directory = TestDirectory::new(&build_config(""));
    let mut process = directory.spawn_process("run p.toml");
    process_payment(&mut process);
    for (change, key) in [
        ("key_decoder = 'json'\n[[step]]\nwhere = { 'key.id' = 1 }", "source.key_decoder"),
        ("decoder = 'text'\n[[step]]\nwhere = { value = 'x' }", "source.decoder"),
    ] {
        directory.write_file("p.toml", build_config(change));
        process.send_signal("HUP");
        process.wait_for_log(&format!("`{key}` has changed, which requires a restart"));
        assert_eq!(process_payment(&mut process), PAYMENT);
    }
    process.wait_for_counter("refused_swaps", 2);
}
