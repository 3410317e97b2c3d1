//! Lets `order by all` take aggregates and other expressions, by spelling it as `order by 1, 2, ...`.

use std::ops::ControlFlow;

use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{
    Expr, OrderByExpr, OrderByKind, Query, SelectItem, SetExpr, Value, VisitMut, VisitorMut,
};

pub(crate) fn spell_out(statement: &mut Statement) {
    let _ = match statement {
        Statement::Statement(statement) => statement.visit(&mut Speller),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => query.visit(&mut Speller),
        Statement::Explain(explain) => return spell_out(&mut explain.statement),
        _ => return,
    };
}

struct Speller;

impl VisitorMut for Speller {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if let Some(order) = &mut query.order_by
            && let OrderByKind::All(options) = order.kind
            && let Some(count) = column_count(&query.body)
        {
            let position = |number: usize| Expr::value(Value::Number(number.to_string(), false));
            let key = |number| OrderByExpr { expr: position(number), options, with_fill: None };
            order.kind = OrderByKind::Expressions((1..=count).map(key).collect());
        }
        ControlFlow::Continue(())
    }
}

/// None with a `*`, whose columns the planner orders by itself.
fn column_count(body: &SetExpr) -> Option<usize> {
    let is_one = |item: &SelectItem| matches!(item, SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. });
    match body {
        SetExpr::Select(select) => Some(select.projection.len()).filter(|_| select.projection.iter().all(is_one)),
        SetExpr::Query(query) => column_count(&query.body),
        SetExpr::SetOperation { left, .. } => column_count(left),
        _ => None,
    }
    .filter(|&count| count > 0)
}
