//! AppWrapper: other objects, which run together.

use super::{Field, FieldError, Outcome, Reader, Template, adapter, add_from, read_object};

pub fn read(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let spec = reader.open(object, "spec", "components suspend managedBy")?;
    for component in spec.items("components")? {
        reader.expect_fields(&component, "annotations podSets podSetInfos template")?;
        reader.note_field(
            &component.get("podSetInfos"),
            "what Kueue has added to the pods",
        );
        let wrapped = component.get("template").required()?;
        let declared = component.items("podSets")?;
        if adapter(&wrapped).is_some() || declared.is_empty() {
            read_object(reader, &wrapped)?;
            continue;
        }
        for pod_set in declared {
            reader.expect_fields(&pod_set, "replicas path annotations")?;
            let pod = follow(&component, &pod_set.get("path"))?;
            let count = pod_set.get("replicas").count_or(1)?;
            let mut template = Template::new(&pod)?;
            template.unknown_labels = super::unknown::ANY_CONTROLLERS_LABELS.into();
            add_from(reader, &wrapped.title()?, count, &pod, template, object)?;
        }
    }
    Ok(())
}

/// A path is like `template.spec.groups[0].template`.
fn follow<'a>(component: &Field<'a>, path: &Field<'_>) -> Result<Field<'a>, FieldError> {
    let text = path.name()?;
    let pointer = format!("/{}", text.replace(['.', '['], "/").replace(']', ""));
    let value = component
        .value
        .pointer(&pointer)
        .filter(|value| value["spec"].is_object());
    Ok(Field {
        value: value.ok_or_else(|| path.error("leads to no pod template"))?,
        path: format!("{}.{text}", component.path),
    })
}
