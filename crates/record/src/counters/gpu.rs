//! NVIDIA GPUs, through the driver's own library where it is installed.

use std::ffi::{c_int, c_uint};

use dft_tracer::symbol::find_function;

use crate::notes::Notes;

const SUCCESS: c_int = 0;

/// An `nvmlDevice_t`.
type Device = usize;

pub struct Gpus {
    devices: Vec<(c_uint, Device)>,
    /// Fills in the percentages of time in which the GPU, and its memory, were busy.
    utilization: extern "C" fn(Device, &mut [c_uint; 2]) -> c_int,
    /// Fills in the total, free and used bytes.
    memory: extern "C" fn(Device, &mut [u64; 3]) -> c_int,
}

impl Gpus {
    pub fn load() -> Option<Self> {
        // SAFETY: the library is NVIDIA's, and each function is given the type that NVML documents for it.
        unsafe {
            let nvml = Some(libc::dlopen(c"libnvidia-ml.so.1".as_ptr(), libc::RTLD_LAZY)).filter(|it| !it.is_null())?;
            let init: extern "C" fn() -> c_int = find_function(nvml, c"nvmlInit_v2")?;
            let count_devices: extern "C" fn(&mut c_uint) -> c_int = find_function(nvml, c"nvmlDeviceGetCount_v2")?;
            let device_at: extern "C" fn(c_uint, &mut Device) -> c_int =
                find_function(nvml, c"nvmlDeviceGetHandleByIndex_v2")?;
            (init() == SUCCESS).then_some(())?;
            let devices = (0..ask(|count| count_devices(count))?)
                .filter_map(|index| Some((index, ask(|it| device_at(index, it))?)));
            Some(Self {
                devices: Some(devices.collect::<Vec<_>>()).filter(|devices| !devices.is_empty())?,
                utilization: find_function(nvml, c"nvmlDeviceGetUtilizationRates")?,
                memory: find_function(nvml, c"nvmlDeviceGetMemoryInfo")?,
            })
        }
    }

    pub fn sample(&self, notes: &mut Notes, time: u64) {
        for &(index, device) in &self.devices {
            let busy = ask(|rates| (self.utilization)(device, rates)).map(|[gpu, _]| gpu.into());
            let used = ask(|memory| (self.memory)(device, memory)).map(|[_, _, used]| used as f64);
            notes.counters("gpu", &format!("gpu.{index}"), None, time, &[("busy_pct", busy), ("memory_bytes", used)]);
        }
    }
}

fn ask<T: Default>(question: impl FnOnce(&mut T) -> c_int) -> Option<T> {
    let mut answer = T::default();
    (question(&mut answer) == SUCCESS).then_some(answer)
}
