//! Makes `args->>'key'` bind as tightly as it does in PostgreSQL.
//!
//! The parser reads `args->>'key' = 'x'` as `args->>('key' = 'x')`, so each such chain is put in parentheses.

use datafusion::sql::sqlparser::dialect::DuckDbDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

pub(crate) fn parenthesise(sql: &str) -> String {
    let tokens = Tokenizer::new(&DuckDbDialect, sql).with_unescape(false).tokenize();
    // The parser gives the better message for text that does not even tokenise.
    let Some(tokens) = tokens.ok().filter(|tokens| tokens.contains(&Token::LongArrow)) else { return sql.into() };
    let mut spellings: Vec<String> = tokens.iter().map(Token::to_string).collect();
    let solid: Vec<(usize, &Token)> =
        tokens.iter().enumerate().filter(|(_, token)| !matches!(token, Token::Whitespace(_))).collect();
    let is_key = |token: &Token| matches!(token, Token::SingleQuotedString(_) | Token::Number(..));
    for (at, pair) in solid.array_windows().enumerate() {
        let [(_, Token::LongArrow), (last, key)] = pair else { continue };
        let mut before = &solid[..at];
        while let [rest @ .., (_, Token::Arrow), (_, key)] = before
            && is_key(key)
        {
            before = rest;
        }
        while let [rest @ .., (_, Token::Word(_)), (_, Token::Period), (_, Token::Word(_))] = before {
            before = &before[..=rest.len()];
        }
        if let ([.., (first, Token::Word(_))], true) = (before, is_key(key)) {
            spellings[*first].insert(0, '(');
            spellings[*last].push(')');
        }
    }
    spellings.concat()
}
