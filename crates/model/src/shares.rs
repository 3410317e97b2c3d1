//! Cuts work into shares that are each worth a task.

/// Runs of consecutive items. Each but the last weighs at least `least`.
pub fn in_shares<T>(items: impl IntoIterator<Item = T>, weight: impl Fn(&T) -> usize, least: usize) -> Vec<Vec<T>> {
    let (mut shares, mut held) = (Vec::<Vec<T>>::new(), least);
    for item in items {
        if held >= least {
            shares.push(Vec::new());
            held = 0;
        }
        held += weight(&item);
        shares.last_mut().expect("one has been begun").push(item);
    }
    shares
}
