use super::*;
use crate::model::devices::{Attribute, Capacity};

fn outcome(expression: &str) -> Result<bool, Failure> {
    let device = Description {
        driver: "gpu.io".into(),
        attributes: vec![
            ("name".into(), Attribute::String("NVIDIA A100".into())),
            (
                "version".into(),
                Attribute::Version("10.2.0+build".parse().unwrap()),
            ),
            ("bus.io/numa".into(), Attribute::Int(1)),
        ],
        capacities: vec![(
            "memory".into(),
            Capacity {
                total: "40Gi".parse().unwrap(),
                ..Capacity::default()
            },
        )],
        is_shareable: false,
    };
    compile(&Text::new(
        expression.replace("OWN", "device.attributes['gpu.io']"),
    ))?
    .matches(&ArcIntern::new(device))
}

#[test]
fn what_drivers_document_is_evaluated() {
    for expression in [
        "device.driver == 'gpu.io' && device.attributes['bus.io'].numa == 1",
        "OWN.name.lowerAscii().matches('^.*a100.*$')",
        "OWN.name.replace(' ', '-').split('-').exists(part, part == 'A100')",
        "OWN.version.isGreaterThan(semver('9.0.0')) && OWN.version == semver('10.2.0') && OWN.version.minor() == 2",
        "device.capacity['gpu.io'].memory.compareTo(quantity('40960Mi')) == 0",
        "!has(device.attributes['other.io'].name) && !('other.io' in device.attributes) && 'gpu.io' in device.attributes",
        "cel.bind(own, OWN, own.?missing.orValue(true) && 'name' in own)",
        "OWN.missing == 1 || sets.contains(['a', 'b'], ['a'])",
        "size(device.attributes) == 2 && device.attributes.all(domain, domain.endsWith('.io'))",
    ] {
        assert_eq!(outcome(expression), Ok(true), "{expression}");
        assert_eq!(
            outcome(&format!("!({expression})")),
            Ok(false),
            "{expression}"
        );
    }
}

#[test]
fn a_mistake_is_an_error_and_never_a_plain_no() {
    for expression in [
        "",
        "device.driver ==",
        "OWN.missing == 1",
        "OWN.name",
        "OWN.version != '10.2.0'",
        "true || devise.driver == ''",
        "true || device.drivr == ''",
        "quantity('x') == quantity('1')",
    ] {
        assert!(
            matches!(outcome(expression), Err(Failure::Wrong(_))),
            "{expression}: {:?}",
            outcome(expression)
        );
    }
}

#[test]
fn a_function_that_only_kubernetes_has_is_unsupported() {
    for expression in [
        "OWN.name.find('[0-9]+') == '100'",
        "[1].sum() == 1",
        "semver('v1', true).major() == 1",
        "[1].indexOf(1) == 0",
    ] {
        assert!(
            matches!(outcome(expression), Err(Failure::Unsupported(_))),
            "{expression}: {:?}",
            outcome(expression)
        );
    }
}

#[test]
fn no_selector_can_take_the_stack_the_memory_or_the_time() {
    let nested = |open: &str, core: &str, close: &str, times| {
        format!("{}{core}{}", open.repeat(times), close.repeat(times))
    };
    let tens = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
    for expression in [
        nested("(", "true", ")", 5000),
        nested("[", "", "]", 5000),
        nested("", "device", ".a", 5000),
        nested("", "1", "+1", 5000),
        nested("", "true", "?true:true", 1000),
        format!(
            "cel.bind(s, 'x', {})",
            nested("cel.bind(s, s + s + s + s, ", "s == ''", ")", 16)
        ),
        format!("['x']{}.size() == 1", ".map(s, s + s + s + s)".repeat(16)),
        format!(
            "'aaaaaaaaaa'{} == ''",
            ".replace('a', 'aaaaaaaaaa')".repeat(12)
        ),
        nested(&format!("{tens}.all(x, "), "true", ")", 10),
        "lists.range(1000000000).size() > 0".into(),
        format!("OWN.name.matches(r'(?i){}')", r"[\s\S]".repeat(1500)),
        "OWN.name.matches('(?:[a-z]{1,100}){1,300}[^a]')".into(),
        "sets.intersects(A.replace('', A).split(''), A.replace('', A).split(''))"
            .replace('A', &format!("'{}'", "a".repeat(250))),
        ["OWN.name.matches('a')"; 100].join(" || "),
        format!("'{}' == ''", "a".repeat(11_000)),
    ] {
        assert!(outcome(&expression).is_err(), "{expression}");
    }
}
