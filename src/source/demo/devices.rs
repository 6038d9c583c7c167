//! The demo's largest GPU machines hand out their GPUs through dynamic resource allocation, and the others through a
//! device plugin. A plain request for `nvidia.com/gpu` works on both.

use internment::ArcIntern;

use super::{Shape, objects};
use crate::{
    kinds::{Object, OptionalModel},
    model::{
        ObjectKey, Quantity, Text,
        devices::{
            Allocation, Attribute, Capacity, ClaimSpec, Description, Device, DeviceClaim,
            DeviceClaimTemplate, DeviceClass, DeviceSlice, Holding, PoolKey, Reach,
        },
    },
};

const DRIVER: &str = "gpu.nvidia.com";
pub const GPUS_PER_NODE: i128 = 8;

pub fn all(shape: Shape) -> impl Iterator<Item = Object> {
    let class = DeviceClass {
        selectors: vec![Text::new(format!("device.driver == '{DRIVER}'"))],
        extended_resource: Some(objects::GPU.into()),
        created: None,
    };
    let template = DeviceClaimTemplate(ClaimSpec::counting([(DRIVER.into(), 1)]));
    let slices = (0..shape.nodes)
        .filter(|index| objects::has_dynamic_gpus(*index))
        .map(slice);
    slices.chain([
        class.into_object("", DRIVER),
        template.into_object("default", "gpu"),
    ])
}

fn pool(node: &Text) -> PoolKey {
    PoolKey {
        driver: DRIVER.into(),
        pool: node.clone(),
    }
}

fn device_name(seat: i128) -> Text {
    Text::new(format!("gpu-{seat}"))
}

fn slice(index: u32) -> Object {
    let node = Text::new(objects::node_name(index));
    let memory = Capacity {
        total: Quantity {
            millis: 1000 * (40 << 30),
        },
        ..Capacity::default()
    };
    let device = |seat| Device {
        name: device_name(seat),
        reach: Reach::Node(node.clone()),
        description: ArcIntern::new(Description {
            driver: DRIVER.into(),
            attributes: vec![
                (
                    "productName".into(),
                    Attribute::String("NVIDIA A100-SXM4-40GB".into()),
                ),
                (
                    "uuid".into(),
                    Attribute::String(format!("GPU-{index:08x}-{seat}").into()),
                ),
            ],
            capacities: vec![("memory".into(), memory.clone())],
            is_shareable: false,
        }),
        ..Device::default()
    };
    let slice = DeviceSlice {
        pool: pool(&node),
        generation: 1,
        slice_count: 1,
        reach: Some(Reach::Node(node.clone())),
        devices: (0..GPUS_PER_NODE).map(device).collect(),
        counters: Vec::new(),
    };
    slice.into_object("", &node)
}

/// The claim of a pod that has the GPU of its `seat` on the node.
pub fn claim(pod: &ObjectKey, node: &Text, seat: i128) -> Object {
    let allocation = Allocation {
        holdings: vec![Holding {
            pool: pool(node),
            device: device_name(seat),
            share: None,
        }],
        reach: Reach::Node(node.clone()),
        user_count: 1,
    };
    DeviceClaim::Allocated(allocation).into_object(&pod.namespace, &pod.name)
}
