vim.api.nvim_create_autocmd({ "BufRead", "BufNewFile" }, {
  pattern = { "*.nnef", "graph.quant" },
  callback = function()
    vim.bo.filetype, vim.bo.commentstring = "nnef", "# %s"
    local server = { name = "nnefkit", cmd = { "nnefkit", "lsp" } }
    if vim.lsp.start then
      vim.lsp.start(server)
    else -- before Neovim 0.8
      vim.lsp.buf_attach_client(0, vim.lsp.start_client(server))
    end
  end,
})
